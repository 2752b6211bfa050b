// A figure over time: for all rows, for one highlighted member, and faintly for the others.

const TRENDS = { ap: "Average precision", precision: "Precision", recall: "Recall", rate: "Flag rate", caught: "Amount caught", missed: "Amount missed" };

function trendSeries(member, figure, threshold) {
  const found = figure === "ap" || Number.isNaN(threshold) ? null : member.byPeriod(threshold);
  const dots = member.periods.flatMap(({ start, place, ap, low, high, is_known }, n) => {
    const dot = figure === "ap" ? { y: ap, interval: [low, high] } : { y: is_known || figure === "rate" ? found?.[n].figures[figure] : NaN, isRough: found?.[n].isExact === false };
    const isAfterGap = place > member.periods[n - 1]?.place + 1;
    return [...(isAfterGap ? [{ start }] : []), { start, ...dot }];
  });
  const [x, y, intervals, isRough] = ["start", "y", "interval", "isRough"].map((key) => dots.map((dot) => dot[key]));
  return { name: member.name, style: "dots", x, y, intervals, isRough };
}

// Returns what draws the trend for the curve that is shown, at a threshold.
function connectTrend(data, members, chooseView) {
  const [section, figure, menu] = ["trend", "figure", "member"].map(byId);
  const [whole, ranked] = [members[0], data.by_fall.map((n) => members[n])];
  const zoom = {};
  let [curve, threshold] = [null, NaN];

  function draw() {
    const chosen = curve.member === whole ? null : curve.member;
    const drawn = [...new Set([chosen ?? [], ranked.slice(0, data.most_lines)].flat())];
    const coloured = chosen || drawn.length > data.most_coloured ? drawn.slice(0, 1) : drawn;
    const series = [...(whole.periods.length ? [whole] : []), ...drawn].map((member) => {
      const own = trendSeries(member, figure.value, threshold);
      if (member === whole) return { ...own, is_bold: drawn.length > 0, intervals: drawn.length ? [] : own.intervals };
      return coloured.includes(member) ? own : { ...own, is_faint: true, intervals: [] };
    });
    const isRough = series.some((each) => each.isRough.includes(true) && !each.is_faint);
    const left = ranked.filter((member) => !drawn.includes(member)).length;
    const note = [
      figure.value === "ap" ? `Each bar is a ${data.level.name}.` : `At the threshold chosen above${isRough ? ", roughly: type a rounder one for exact figures" : ""}.`,
      !chosen && coloured.length < drawn.length && "The group in colour is the one whose AP fell the most.",
      left && `${mass(left)} more are not drawn.`,
    ];
    const top = ["ap", "precision", "recall"].includes(figure.value) ? 1 : extent([0, ...series.flatMap(({ y }) => y)])[1] * 1.05;
    const chart = { across: "Start of the period", up: TRENDS[figure.value], series, heights: [0, top], immature: data.immature };
    drawChart(section.querySelector("figure"), { ...chart, note: note.filter(Boolean).join(" "), zoom });
  }

  section.hidden = !data.starts.length;
  menu.hidden = section.hidden || members.length === 1;
  for (const [value, text] of Object.entries(TRENDS).slice(0, isKnown(whole.overall.amount) ? undefined : -2)) add(figure, "option", { value }, text);
  const viewOf = (member) => (member.overall ?? member.periods[0])?.view;
  const byName = members.slice(1).sort((a, b) => inOrder(a.name, b.name));
  if (!menu.hidden) for (const member of [whole, ...byName]) add(menu, "option", { value: viewOf(member) }, member.name);
  figure.addEventListener("input", draw);
  menu.addEventListener("input", () => chooseView(Number(menu.value)));

  return (shown, at, { isNew }) => {
    [curve, threshold] = [shown, at];
    menu.value = viewOf(curve.member);
    if (!section.hidden && (isNew || figure.value !== "ap")) draw();
  };
}

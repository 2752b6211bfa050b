// The chart of a figure over time: for all rows, for one highlighted member, and faintly for the
// others.
//
// points.js explains members and views. `data` is what render/explorer.py has put in the page.

// The figures that the reader can choose from, with their titles.
const RATIO_TRENDS = {
  ap: "Average precision",
  precision: "Precision",
  recall: "Recall",
  rate: "Flag rate",
};
const AMOUNT_TRENDS = { caught: "Amount caught", missed: "Amount missed" };

// Returns a series with a member's figure in each of its periods. `threshold` is NaN if none is
// chosen.
function trendSeries(member, figure, threshold) {
  const needsThreshold = figure !== "ap";
  const atThreshold =
    needsThreshold && !Number.isNaN(threshold) ? member.figuresByPeriod(threshold) : [];
  const series = { name: member.name, style: "dots", x: [], y: [], intervals: [], isRough: [] };

  function addDot(start, { height, interval, isRough }) {
    series.x.push(start);
    series.y.push(height);
    series.intervals.push(interval);
    series.isRough.push(isRough);
  }

  member.periods.forEach((curve, index) => {
    const followsGap = index > 0 && curve.place > member.periods[index - 1].place + 1;
    if (followsGap) addDot(curve.start, { height: NaN }); // This breaks the line.
    if (!needsThreshold) {
      addDot(curve.start, { height: curve.ap, interval: [curve.low, curve.high] });
      return;
    }
    const period = atThreshold[index];
    // Where some scores have no labels, only the number of rows flagged is known.
    const isFigureKnown = curve.is_known || figure === "rate";
    const height = period && isFigureKnown ? period.figures[figure] : NaN;
    addDot(curve.start, { height, isRough: period?.isExact === false });
  });
  return series;
}

// Returns the chart of a figure over time. `highlighted` is the member that the reader has chosen,
// or null.
function trendChart({ data, members, highlighted, figure, threshold }) {
  const allRows = members[0];
  const byFall = data.by_fall.map((index) => members[index]);
  const fellMost = byFall.slice(0, data.most_lines);
  const drawn = highlighted ? [...new Set([highlighted, ...fellMost])] : fellMost;
  const hasOneInColour = highlighted || drawn.length > data.most_coloured;
  const coloured = hasOneInColour ? drawn.slice(0, 1) : drawn;

  const series = drawn.map((member) => {
    const line = trendSeries(member, figure, threshold);
    return coloured.includes(member) ? line : { ...line, is_faint: true, intervals: [] };
  });
  if (allRows.periods.length) {
    const line = trendSeries(allRows, figure, threshold);
    series.unshift(drawn.length ? { ...line, is_bold: true, intervals: [] } : line);
  }

  const notes = [];
  if (figure === "ap") {
    notes.push(`Each bar is a ${data.level.name}.`);
  } else {
    const isRough = series.some((line) => !line.is_faint && line.isRough.includes(true));
    const caveat = isRough ? ", roughly: type a rounder one for exact figures" : "";
    notes.push(`At the threshold chosen above${caveat}.`);
  }
  if (!highlighted && coloured.length < drawn.length)
    notes.push("The group in colour is the one whose AP fell the most.");
  const leftOut = byFall.filter((member) => !drawn.includes(member)).length;
  if (leftOut) notes.push(`${massText(leftOut)} more are not drawn.`);

  // A flag rate is often small, so its axis fits the data, as that of an amount does.
  let top = 1;
  if (!["ap", "precision", "recall"].includes(figure)) {
    const [, highest] = rangeOf([0, ...series.flatMap((line) => line.y)]);
    top = highest * HEADROOM;
  }
  return {
    across: "Start of the period",
    up: RATIO_TRENDS[figure] ?? AMOUNT_TRENDS[figure],
    series,
    heights: [0, top],
    immature: data.immature,
    note: notes.join(" "),
  };
}

// Fills in the menus of trend.html. `chooseView` is called with the view of a member that the
// reader picks. Returns a function that draws the trend for the curve that is shown, at a
// threshold.
function connectTrend(data, members, chooseView) {
  const section = byId("trend");
  const figureMenu = byId("figure");
  const memberMenu = byId("member");
  const [allRows, ...others] = members;
  const viewOf = (member) => (member.overall ?? member.periods[0])?.view;
  const zoom = {};
  let highlighted = null;
  let threshold = NaN;

  function draw() {
    const chart = trendChart({ data, members, highlighted, figure: figureMenu.value, threshold });
    drawChart(section.querySelector("figure"), { ...chart, zoom });
  }

  section.hidden = !data.starts.length;
  memberMenu.hidden = section.hidden || !others.length;
  const trends = isKnown(allRows.overall.amount)
    ? { ...RATIO_TRENDS, ...AMOUNT_TRENDS }
    : RATIO_TRENDS;
  for (const [figure, title] of Object.entries(trends))
    add(figureMenu, "option", { value: figure }, title);
  if (!memberMenu.hidden) {
    others.sort((a, b) => compareNames(a.name, b.name));
    for (const member of [allRows, ...others])
      add(memberMenu, "option", { value: viewOf(member) }, member.name);
  }
  figureMenu.addEventListener("input", draw);
  memberMenu.addEventListener("input", () => chooseView(Number(memberMenu.value)));

  return (curve, chosenThreshold, { onlyThresholdChanged }) => {
    highlighted = curve.member === allRows ? null : curve.member;
    threshold = chosenThreshold;
    memberMenu.value = viewOf(curve.member);
    const staysTheSame = onlyThresholdChanged && figureMenu.value === "ap";
    if (!section.hidden && !staysTheSame) draw();
  };
}

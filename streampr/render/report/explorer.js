// The part of eval's report in which the reader chooses a group and a threshold.

const [BLUE, ORANGE] = COLOURS;
const TRENDS = { precision: "Precision", recall: "Recall", rate: "Flag rate", caught: "Amount caught", missed: "Amount missed" };

async function explorer(data) {
  const curves = await unpack(data);
  const [typed, period, slider, scale, figure] = ["typed", "period", "slider", "scale", "figure"].map(byId);
  const figureOf = (id) => byId(id).querySelector("figure");
  const zooms = { curve: {}, scores: {}, trend: {} };
  let [view, curve, isByRank, markers, threshold] = [0, curves[0], null, [], NaN];
  const moveSlider = connectSlider(byId("slider"), (threshold) => {
    typed.value = threshold;
    showPoint();
  });

  function precisionRecall(number) {
    const { tp, fp, positives } = curves[number];
    const rising = [...tp.keys()].filter((n) => tp[n] > (tp[n - 1] ?? 0));
    const y = rising.map((n) => tp[n] / (tp[n] + fp[n]));
    const name = `${data.names[number]}: AP = ${data.values[number]?.toFixed(4) ?? "n/a"}`;
    return { name, style: "steps", x: [0, ...rising.map((n) => tp[n] / positives)], y: [y[0], ...y], is_muted: number !== view };
  }

  function drawCharts() {
    const chance = ["Chance level", curve.positives / (curve.positives + curve.negatives)];
    const series = [...new Set([0, view])].map(precisionRecall);
    const common = { heights: [0, 1], redraw: refresh };
    const first = drawChart(figureOf("curve"), { ...common, across: "Recall", up: "Precision", series, level: chance, zoom: zooms.curve, isSquare: true });
    const dot = add(first.plot, "circle", { id: "marker", r: 6, fill: ORANGE });

    const axis = scaleOf(curve, isByRank);
    scale.value = axis.isByRank ? "rank" : "linear";
    const shared = { ...common, range: axis.range, ticks: axis.ticks, zoom: zooms.scores };
    const fromAll = (values) => values.slice().reverse();
    const line = (name, values) => ({ name, style: "steps", x: fromAll(axis.xs), y: fromAll(values) });
    const ratios = [line("Precision", curve.tp.map((tp, n) => tp / (tp + curve.fp[n]))), line("Recall", curve.tp.map((tp) => tp / curve.positives))];
    const bars = (name, colour, ...side) => ({ name, colour, ...barsOf(curve, axis, zooms.scores.range ?? axis.range, ...side) });
    const classes = [bars("Positives", ORANGE, curve.tp, curve.positives), bars("Negatives", BLUE, curve.fp, curve.negatives)];
    const tallest = Math.max(...classes.flatMap(({ y }) => y)) || 1;
    const suffix = axis.isByRank ? ", spread out by rank" : "";
    const others = [
      drawChart(figureOf("ratios"), { ...shared, across: `Threshold${suffix}`, up: "", series: ratios }),
      drawChart(figureOf("scores"), { ...shared, across: `Score${suffix}`, up: "Share of the class", series: classes, heights: [0, tallest * 1.05] }),
    ];
    markers = [
      [dot, (at) => ({ cx: first.x(curve.figures(at).recall || 0), cy: first.y(curve.figures(at).precision || 0) })],
      ...others.map(({ plot, x, top, bottom }) => [add(plot, "line", { class: "guide", y1: top, y2: bottom }), (at) => ({ x1: x(axis.xs[at]), x2: x(axis.xs[at]) })]),
    ];
  }

  function drawTrend() {
    const name = figure.value;
    const isChosen = (line) => line.periods.some(([, number]) => number === view);
    let isExact = true;
    const valueOf = (number) => {
      if (name === "ap") return data.values[number];
      const choice = curves[number].threshold(threshold);
      isExact &&= choice.isExact;
      return Number.isNaN(threshold) ? NaN : curves[number].figures(choice.at)[name];
    };
    const series = data.lines.filter((line, n) => n < data.most_lines || isChosen(line)).map((line) => ({
      name: line.name,
      style: "dots",
      x: line.periods.map(([time]) => time),
      y: line.periods.map(([, number]) => (number === null ? null : valueOf(number))),
      intervals: name === "ap" ? line.periods.map(([, number]) => data.intervals[number]) : [],
    }));
    const where = name === "ap" ? `Each bar is a ${data.level}. ` : `At the threshold chosen above${isExact ? "" : ", roughly: type a rounder one for exact figures"}. `;
    const top = ["ap", "precision", "recall"].includes(name) ? 1 : extent([0, ...series.flatMap(({ y }) => y)])[1] * 1.05;
    const chart = { across: "Start of the period", up: figure.selectedOptions[0].text, series, heights: [0, top] };
    drawChart(figureOf("trend"), { ...chart, immature: data.immature, note: where + data.note, zoom: zooms.trend });
  }

  // Every other view is of one period.
  const periods = () => (view === 0 ? data.periods : 1);

  function choose() {
    const { goal, problem } = typedGoal();
    if (!curve.points) return { problem: "There are no rows." };
    if (problem) return { problem };
    if (period.selectedIndex && isKnown(goal.max_flagged)) goal.max_flagged *= periods();
    return { goal, ...(goal.typed === undefined ? curve.choose(goal) : curve.threshold(goal.typed)) };
  }

  function showPoint() {
    const { at, isExact = true, problem, goal } = choose();
    const rough = `The page holds only some of the points${problem ? "" : ", and this is the nearest"}. For the exact one, run streampr.`;
    byId("remark").textContent = `${problem ?? ""} ${isExact ? "" : rough}`.trim();
    byId("point").hidden = Boolean(problem);
    byId("goal").classList.toggle("overruled", Boolean(typed.value.trim()));
    for (const [marker, place] of markers) {
      marker.style.visibility = problem || at < 0 ? "hidden" : "";
      if (!problem && at >= 0) for (const [name, value] of Object.entries(place(at))) marker.setAttribute(name, value);
    }
    threshold = problem ? NaN : ((isExact ? goal.typed : undefined) ?? curve.thresholds[at] ?? curve.sign * Infinity);
    if (!problem) {
      const figures = curve.figures(at);
      const places = Math.min(12, Math.max(4, ...[goal.min_precision, goal.min_recall].map((least) => String(least ?? 0).length - 2)));
      for (const id of ["tp", "fp", "fn", "tn"]) byId(id).textContent = mass(figures[id]);
      for (const id of ["precision", "recall", "f1", "rate"]) byId(id).textContent = ratio(figures[id], places);
      if (data.periods) byId("rate").append(`, or ${mass((figures.tp + figures.fp) / periods())} a period`);
      byId("amount").textContent = curve.amount === null ? "" : `${mass(figures.caught)} caught, ${mass(figures.missed)} missed`;
      const cost = ({ fp, missed }) => mass(goal.fp_cost * fp + goal.fn_cost * missed);
      byId("cost").textContent = isKnown(goal.fp_cost) ? `${cost(figures)}, against ${cost(curve.figures(-1))} with no flags` : "";
      byId("aim").textContent = goal.typed === undefined ? `For ${AIMS[aimOf(goal)]}, flag` : "Flag";
      byId("threshold").textContent = slider.ariaValueText = String(threshold);
      moveSlider(curve, at);
    }
    if (data.lines.length && (figure.value !== "ap" || !figureOf("trend").firstChild)) drawTrend();
    remember(Object.fromEntries(boxes.map(({ id, value }) => [id, value])));
  }

  function refresh() {
    drawCharts();
    figureOf("trend").replaceChildren();
    showPoint();
  }

  byId("trend").hidden = !data.lines.length;
  const trends = Object.entries({ ap: "Average precision", ...TRENDS }).slice(0, curve.amount === null ? -2 : undefined);
  for (const [value, text] of trends) add(figure, "option", { value }, text);
  const boxes = [...byId("goal").querySelectorAll("input, select")];
  for (const box of boxes) box.value = remembered(box.id);
  if (period.selectedIndex < 0) period.selectedIndex = 0;
  period.hidden = !data.periods;
  byId("goal").addEventListener("input", ({ target }) => {
    if (target !== typed) typed.value = "";
    showPoint();
  });
  scale.addEventListener("input", () => {
    [isByRank, zooms.scores.range] = [scale.value === "rank", null];
    refresh();
  });
  figure.addEventListener("input", drawTrend);
  if (!curve.positives) typed.value ||= curve.thresholds[0] ?? "";

  return (number) => {
    if (number !== view) zooms.scores.range = null;
    [view, curve] = [number, curves[number]];
    refresh();
  };
}

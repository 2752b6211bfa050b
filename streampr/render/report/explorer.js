// The part of eval's report in which the reader chooses a group and a threshold.

const [BLUE, ORANGE, GREEN, PURPLE] = COLOURS;

// Returns what shows a view. `chooseView` asks the page to show one.
async function explorer(data, chooseView) {
  const { curves, members } = await unpack(data);
  // Where a fair sample has labels, the curves are the sample's. A budget counts the other rows too.
  const budgeted = data.for_budgets && (await unpack(data.for_budgets));
  const [typed, period, scale] = ["typed", "period", "scale"].map(byId);
  const figureOf = (id) => byId(id).querySelector("figure");
  const hasPeriods = curves[0].budget_periods > 0;
  const zooms = { curve: {}, scores: {} };
  let [curve, isByRank, markers] = [curves[0], null, []];
  const trend = connectTrend(data, members, chooseView);
  const moveSlider = connectSlider(byId("slider"), (threshold) => {
    typed.value = threshold;
    showPoint();
  });

  function precisionRecall(shown) {
    const { tp, fp, positives, ap } = shown;
    const rising = [...tp.keys()].filter((n) => tp[n] > (tp[n - 1] ?? 0));
    const y = rising.map((n) => tp[n] / (tp[n] + fp[n]));
    const name = `${shown.name}: AP = ${isKnown(ap) ? ap.toFixed(4) : "n/a"}`;
    return { name, style: "steps", x: [0, ...rising.map((n) => tp[n] / positives)], y: [y[0], ...y], is_muted: shown !== curve };
  }

  function drawCharts() {
    const chance = ["Chance level", curve.positives / (curve.positives + curve.negatives)];
    const series = [...new Set([curves[0], curve])].map(precisionRecall);
    series.push({ name: "The chosen threshold", colour: ORANGE, x: [0], y: [NaN] }); // Only for the legend, as the dot moves.
    const common = { heights: [0, 1], redraw: refresh };
    const first = drawChart(figureOf("curve"), { ...common, across: "Recall", up: "Precision", series, level: chance, zoom: zooms.curve });
    const dot = add(first.plot, "circle", { id: "marker", r: 6, fill: ORANGE });

    const axis = scaleOf(curve, isByRank);
    scale.value = axis.isByRank ? "rank" : "linear";
    const shared = { ...common, range: axis.range, ticks: axis.ticks, zoom: zooms.scores };
    const fromAll = (values) => values.slice().reverse();
    const line = (name, colour, values) => ({ name, colour, style: "steps", x: fromAll(axis.xs), y: fromAll(values) });
    const ratios = [line("Precision", GREEN, curve.tp.map((tp, n) => tp / (tp + curve.fp[n]))), line("Recall", PURPLE, curve.tp.map((tp) => tp / curve.positives))];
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

  // The curve that is shown, with its unlabelled rows.
  function ofAllRows() {
    const member = budgeted?.members[members.indexOf(curve.member)];
    if (!member) return curve;
    return curve === curve.member.overall ? member.overall : budgeted.curves.find((own) => own.member === member && own.date === curve.date);
  }

  function choose() {
    const { goal, problem } = typedGoal();
    if (problem) return { problem };
    const hasMinimum = goal.typed === undefined && (isKnown(goal.min_precision) || isKnown(goal.min_recall));
    if (hasMinimum && data.refusal_of_minimums) return { problem: data.refusal_of_minimums };
    const counted = isKnown(goal.max_flagged ?? goal.max_flagged_share) ? ofAllRows() : curve;
    if (!counted?.is_known) return { problem: "Some scores have no labels here, so the cells are unknown. Run streampr threshold." };
    if (!counted.points) return { problem: "There are no rows." };
    const limit = period.selectedIndex && hasPeriods ? goal.max_flagged : undefined;
    if (isKnown(limit)) goal.max_flagged *= counted.budget_periods;
    if (isKnown(goal.max_flagged_share)) goal.max_flagged = goal.max_flagged_share * (counted.tp.at(-1) + counted.fp.at(-1));
    return { goal, limit, counted, ...(goal.typed === undefined ? counted.choose(goal) : counted.threshold(goal.typed)) };
  }

  function showPoint({ isNew = false } = {}) {
    const { at, isExact = true, problem, goal, limit, counted } = choose();
    const rough = `The page holds only some of the points${problem ? "" : ", and this is the nearest"}. For the exact one, run streampr.`;
    byId("remark").textContent = `${problem ?? ""} ${isExact ? "" : rough}`.trim();
    byId("point").hidden = Boolean(problem);
    byId("goal").classList.toggle("overruled", Boolean(typed.value.trim()));
    // Other curves are read at the point's own score, as the command reads its periods.
    const typedThreshold = isExact ? goal?.typed : undefined;
    const threshold = problem ? NaN : (typedThreshold ?? counted.thresholds[at] ?? curve.sign * Infinity);
    const drawnAt = problem ? -1 : counted === curve ? at : curve.threshold(threshold).at;
    for (const [marker, place] of markers) {
      marker.style.visibility = drawnAt < 0 ? "hidden" : "";
      if (drawnAt >= 0) for (const [name, value] of Object.entries(place(drawnAt))) marker.setAttribute(name, value);
    }
    if (!problem) {
      showFigures(counted, at, goal, data);
      showPeriods(threshold, limit);
      byId("matrix").caption.textContent = counted === curve ? data.what_cells_count : data.what_cells_count_for_budgets;
      byId("aim").textContent = goal.typed === undefined ? `For ${AIMS[aimOf(goal)]}, flag` : "Flag";
      byId("threshold").textContent = byId("slider").ariaValueText = String(typedThreshold ?? counted.shortThreshold(at));
      byId("slider").disabled = !curve.points;
      moveSlider(curve, drawnAt);
    }
    trend(curve, threshold, { isNew });
    remember(Object.fromEntries(boxes.map(({ id, value }) => [id, value])));
  }

  // Says how many rows a threshold flags in a period, with or without a label.
  function showPeriods(threshold, limit) {
    const all = curve.budget_periods > 0 && curve === curve.member.overall && ofAllRows();
    byId("budget").textContent = all && isKnown(limit) ? budgetUse(all.member.byPeriod(threshold), limit, all.budget_periods) : "";
    if (!all) return;
    const { at, isExact } = all.threshold(threshold);
    const { tp, fp } = all.figures(at);
    const isRough = !isExact || data.is_down_sampled || data.has_assumed_prevalence;
    byId("rate").append(`, or ${(isRough ? roughMass : mass)((tp + fp) / all.budget_periods)} ${period.options[1].text} on average`);
  }

  function refresh() {
    for (const id of ["curve", "ratios", "scores"]) figureOf(id).style.visibility = curve.is_known ? "" : "hidden";
    drawCharts();
    showPoint({ isNew: true });
  }

  const boxes = [...byId("goal").querySelectorAll("input, select")];
  followAddress(() => {
    for (const box of boxes) box.value = remembered(box.id);
    if (period.selectedIndex < 0) period.selectedIndex = 0;
    if (!curves[0].positives && curves[0].points) typed.value ||= curves[0].shortThreshold(0);
  });
  period.hidden = !hasPeriods;
  byId("goal").addEventListener("input", ({ target }) => {
    if (target !== typed) typed.value = "";
    showPoint();
  });
  scale.addEventListener("input", () => {
    [isByRank, zooms.scores.range] = [scale.value === "rank", null];
    refresh();
  });

  return (view) => {
    if (curves[view] !== curve) zooms.scores.range = null;
    curve = curves[view];
    refresh();
  };
}

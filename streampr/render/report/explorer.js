// The explorer: the part of eval's report in which the reader chooses a group and a threshold.
//
// It reads the goal from the boxes of explorer.html, chooses a point for it, and shows that point
// in the figures, the charts, the slider and the trend. `data` is what render/explorer.py has put
// in the page. points.js explains members and views.

const OBJECTIVE_NAMES = {
  f1: "the best F1",
  precision: "the most precision",
  recall: "the most recall",
  cost: "the least cost",
  budget: "the whole budget",
};

// Returns a function that shows a view. `chooseView` asks the whole page to show a view.
async function connectExplorer(data, chooseView) {
  const labelled = await unpackCurves(data);
  // Where only a fair sample has labels, the curves are the sample's. A budget counts the other
  // rows too, so the page then has a second set of curves.
  const forBudgets = data.for_budgets && (await unpackCurves(data.for_budgets));
  const explorer = new Explorer({ data, labelled, forBudgets, chooseView });
  return (view) => explorer.showView(view);
}

class Explorer {
  constructor({ data, labelled, forBudgets, chooseView }) {
    this.data = data;
    this.curves = labelled.curves;
    this.members = labelled.members;
    this.forBudgets = forBudgets;
    this.allRows = this.curves[0];
    this.curve = this.allRows; // The curve that is shown.

    this.boxes = [...byId("goal").querySelectorAll("input, select")];
    this.thresholdBox = byId("typed");
    this.periodMenu = byId("period");
    this.charts = new CurveCharts(this.allRows, () => this.redraw());
    this.showTrend = connectTrend(data, this.members, chooseView);
    this.moveSlider = connectSlider(byId("slider"), (threshold) => {
      this.thresholdBox.value = threshold;
      this.showPoint({ onlyThresholdChanged: true });
    });

    followAddress(() => this.restoreBoxes());
    this.periodMenu.hidden = !hasBudgetPeriods(this.allRows);
    byId("goal").addEventListener("input", ({ target }) => {
      // A threshold that is left in its box would overrule the new goal.
      if (target !== this.thresholdBox) this.thresholdBox.value = "";
      this.showPoint({ onlyThresholdChanged: true });
    });
  }

  // Fills in the boxes from the page's address.
  restoreBoxes() {
    for (const box of this.boxes) box.value = remembered(box.id);
    if (this.periodMenu.selectedIndex < 0) this.periodMenu.selectedIndex = 0;
    // Without positives no goal has a best point, so the page opens at the strictest threshold.
    const hasOnlyNegatives = this.allRows.points > 0 && !this.allRows.positives;
    if (hasOnlyNegatives) this.thresholdBox.value ||= this.allRows.shortThreshold(0);
  }

  showView(view) {
    if (this.curves[view] !== this.curve) this.charts.zoomOutOfScores();
    this.curve = this.curves[view];
    this.redraw();
  }

  redraw() {
    this.charts.draw(this.curve);
    this.showPoint({ onlyThresholdChanged: false });
  }

  // Returns the curve that is shown, together with any rows of it that have no label.
  curveForBudgets() {
    const { curve, forBudgets } = this;
    const member = forBudgets?.members[this.members.indexOf(curve.member)];
    if (!member) return curve;
    if (isOverall(curve)) return member.overall;
    return forBudgets.curves.find((other) => other.member === member && other.date === curve.date);
  }

  // Returns the choice for what the boxes say, as choice.js describes a choice. Unless there is a
  // `problem`, it also has the `goal`, the curve `chosenOn`, and any `budgetPerPeriod`.
  choose() {
    const { goal, problem } = readGoal();
    if (problem) return { problem };
    const hasThreshold = goal.typed !== undefined;
    const hasMinimum = isKnown(goal.min_precision) || isKnown(goal.min_recall);
    const refusal = this.data.refusal_of_minimums;
    if (hasMinimum && !hasThreshold && refusal) return { problem: refusal };

    const hasBudget = isKnown(goal.max_flagged) || isKnown(goal.max_flagged_share);
    const chosenOn = hasBudget ? this.curveForBudgets() : this.curve;
    if (!chosenOn?.is_known) {
      return {
        problem:
          "Some scores have no labels here, so the cells are unknown. Run streampr threshold.",
      };
    }
    if (!chosenOn.points) return { problem: "There are no rows." };

    // choice.js takes a budget as a number of rows over the whole curve.
    const isPerPeriod = this.periodMenu.value === "each" && hasBudgetPeriods(this.allRows);
    const budgetPerPeriod = isPerPeriod ? goal.max_flagged : undefined;
    if (isKnown(budgetPerPeriod)) goal.max_flagged = budgetPerPeriod * chosenOn.budget_periods;
    if (isKnown(goal.max_flagged_share))
      goal.max_flagged = goal.max_flagged_share * chosenOn.flagged(chosenOn.points - 1);

    const choice = hasThreshold
      ? chosenOn.pointAtThreshold(goal.typed)
      : choosePoint(chosenOn, goal);
    return { ...choice, goal, chosenOn, budgetPerPeriod };
  }

  showPoint({ onlyThresholdChanged }) {
    const choice = this.choose();
    byId("remark").textContent = remarkOn(choice);
    byId("point").hidden = Boolean(choice.problem);
    byId("goal").classList.toggle("overruled", this.thresholdBox.value.trim() !== "");

    let threshold = NaN;
    if (choice.problem) this.charts.mark(NOTHING_FLAGGED);
    else threshold = this.showChoice(choice);
    this.showTrend(this.curve, threshold, { onlyThresholdChanged });
    remember(Object.fromEntries(this.boxes.map((box) => [box.id, box.value])));
  }

  // Shows a choice that has no problem. Returns the threshold at which other curves are to be read.
  showChoice({ at, isExact, goal, chosenOn, budgetPerPeriod }) {
    const { curve, data } = this;
    // Unless a typed threshold is met exactly, other curves are read at the point's own score, as
    // the command reads its periods.
    const exactTyped = isExact ? goal.typed : undefined;
    const scoreOfPoint = at === NOTHING_FLAGGED ? curve.sign * Infinity : chosenOn.thresholds[at];
    const threshold = exactTyped ?? scoreOfPoint;
    const isOnShownCurve = chosenOn === curve;
    const pointOnShownCurve = isOnShownCurve ? at : curve.pointAtThreshold(threshold).at;

    this.charts.mark(pointOnShownCurve);
    showFigures(chosenOn, at, goal, data);
    this.showFlagsPerPeriod(threshold, budgetPerPeriod);
    byId("matrix").caption.textContent = isOnShownCurve
      ? data.what_cells_count
      : data.what_cells_count_for_budgets;
    byId("aim").textContent =
      goal.typed === undefined ? `For ${OBJECTIVE_NAMES[objectiveOf(goal)]}, flag` : "Flag";

    const thresholdText = String(exactTyped ?? chosenOn.shortThreshold(at));
    byId("threshold").textContent = thresholdText;
    byId("slider").ariaValueText = thresholdText;
    byId("slider").disabled = !curve.points;
    this.moveSlider(curve, pointOnShownCurve);
    return threshold;
  }

  // Says how many rows, with or without a label, a threshold flags in a period.
  showFlagsPerPeriod(threshold, budgetPerPeriod) {
    byId("budget").textContent = "";
    if (!hasBudgetPeriods(this.curve) || !isOverall(this.curve)) return;
    const curve = this.curveForBudgets();
    if (!curve) return;
    if (isKnown(budgetPerPeriod)) {
      const periods = curve.member.figuresByPeriod(threshold);
      byId("budget").textContent = budgetUseText(periods, budgetPerPeriod, curve.budget_periods);
    }

    const { at, isExact } = curve.pointAtThreshold(threshold);
    const { tp, fp } = curve.figures(at);
    const isRough = !isExact || this.data.is_down_sampled || this.data.has_assumed_prevalence;
    const write = isRough ? roughMassText : massText;
    const perPeriod = this.periodMenu.querySelector("[value=each]").text;
    byId("rate").append(`, or ${write((tp + fp) / curve.budget_periods)} ${perPeriod} on average`);
  }
}

const isOverall = (curve) => curve === curve.member.overall;
const hasBudgetPeriods = (curve) => curve.budget_periods > 0;

// Returns what the reader has to know about a choice: its problem, and whether it is only
// approximate.
function remarkOn({ problem, isExact = true }) {
  if (isExact) return problem ?? "";
  const remedy = "For the exact one, run streampr.";
  if (problem) return `${problem} The page holds only some of the points. ${remedy}`;
  return `The page holds only some of the points, and this is the nearest. ${remedy}`;
}

// Reads the goal that the reader types, and says what a budget for each period would have flagged.

// What a box may hold: the least and the greatest number, and what the reader is asked for
// otherwise.
const SHARE_BOX = {
  least: 0,
  most: 1,
  takesPercent: true,
  wanted: "a share from 0 to 1, or a percentage such as 90%",
};
const COST_BOX = { least: 0, most: Number.MAX_VALUE, wanted: "a number of 0 or more" };
const BUDGET_BOX = {
  least: 0,
  most: Number.MAX_VALUE,
  takesPercent: true,
  wanted: "a number of rows, or a percentage of them such as 5%",
};
const THRESHOLD_BOX = { least: -Infinity, most: Infinity, wanted: "a number" };

// The boxes of explorer.html by their ids, which are also the fields of the goal.
const GOAL_BOXES = {
  min_precision: SHARE_BOX,
  min_recall: SHARE_BOX,
  max_flagged: BUDGET_BOX,
  fp_cost: COST_BOX,
  fn_cost: COST_BOX,
  typed: THRESHOLD_BOX,
};

// Returns { goal }, or { problem } if a box cannot be read. Besides the fields that choice.js
// takes, the goal may have `typed`, a threshold that overrules the rest, and `max_flagged_share`
// for a budget that is a percentage. A comma is never read, as 1,500 has two meanings.
function readGoal() {
  const goal = {};
  for (const [id, box] of Object.entries(GOAL_BOXES)) {
    const text = byId(id).value.trim();
    if (!text) continue;
    const percent = box.takesPercent ? /^([\d.]+)\s*%$/.exec(text)?.[1] : undefined;
    // Dividing by 100 would not give exactly 0.333 for 33.3%.
    const value = Number(percent ? `${percent}e-2` : text);
    const most = percent ? 1 : box.most;
    const isInRange = box.least <= value && value <= most; // NaN is in no range.
    if (!isInRange)
      return { problem: `Type ${box.wanted}, with a point for decimals and no commas.` };
    const field = percent && id === "max_flagged" ? "max_flagged_share" : id;
    goal[field] = value;
  }
  if (isKnown(goal.fp_cost) !== isKnown(goal.fn_cost))
    return { problem: "Type the other cost as well." };
  return { goal };
}

// Says how many periods go over a budget, as `streampr threshold` does. `periods` come from
// `Member.figuresByPeriod`. They are worth `wholePeriods`, as the first and the last may be
// partial.
function budgetUseText(periods, budget, wholePeriods) {
  if (!periods.length) return "The budget holds on average, so some periods may go over it.";
  const flaggedIn = ({ figures }) => figures.tp + figures.fp;
  const worst = periods.reduce((busiest, period) =>
    flaggedIn(period) > flaggedIn(busiest) ? period : busiest,
  );
  const periodsOver = periods.filter(
    (period) => flaggedIn(period) > budget * (1 + ROUNDING),
  ).length;

  // A count that is not exact is too low, and never too high.
  const isExact = periods.every((period) => period.isExact);
  const atLeast = isExact ? "" : "at least ";
  const seen = isExact ? "" : "seen ";
  const howMany = `${atLeast}${massText(periodsOver)} of ${massText(wholePeriods)}`;
  return (
    `${howMany} periods go over ${massText(budget)};\n` +
    `the worst ${seen}is ${worst.date}, with ${atLeast}${massText(flaggedIn(worst))}.`
  );
}

// The goal that the reader types, and what a budget for each period would have flagged.

// The boxes that can be filled in, each with its least and its greatest value.
const BOXES = {
  min_precision: [0, 1],
  min_recall: [0, 1],
  max_flagged: [0, Number.MAX_VALUE],
  fp_cost: [0, Number.MAX_VALUE],
  fn_cost: [0, Number.MAX_VALUE],
  typed: [-Infinity, Infinity],
};
const AIMS = { f1: "the best F1", precision: "the most precision", recall: "the most recall", cost: "the least cost", budget: "the whole budget" };

// What the boxes say, as { goal }, or else { problem }. A comma is not read, as 1,500 has two meanings.
function typedGoal() {
  const goal = {};
  for (const [id, [least, most]] of Object.entries(BOXES)) {
    if (!byId(id).value.trim()) continue;
    goal[id] = Number(byId(id).value);
    const range = most === 1 ? " from 0 to 1" : least ? "" : " of 0 or more";
    if (!(least <= goal[id] && goal[id] <= most)) return { problem: `Type a number${range}, with a point for decimals and no commas.` };
  }
  return isKnown(goal.fp_cost) === isKnown(goal.fn_cost) ? { goal } : { problem: "Type the other cost as well." };
}

// As `streampr threshold` says it. `periods` are { date, figures, isExact }, and are worth `count` whole ones.
function budgetUse(periods, limit, count) {
  if (!periods.length) return "The budget holds on average, so some periods may go over it.";
  const flagged = ({ figures }) => figures.tp + figures.fp;
  const worst = periods.reduce((most, each) => (flagged(each) > flagged(most) ? each : most));
  const over = periods.filter((each) => flagged(each) > limit * (1 + ROUNDING)).length;
  const least = periods.every(({ isExact }) => isExact) ? "" : "at least ";
  return `${least}${mass(over)} of ${mass(count)} periods go over ${mass(limit)};\nthe worst ${least ? "seen " : ""}is ${worst.date}, with ${least}${mass(flagged(worst))}.`;
}

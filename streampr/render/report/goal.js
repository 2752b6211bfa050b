// The goal that the reader types, and what a budget for each period would have flagged.

// The boxes that can be filled in: the least and the greatest value, and what the reader is asked for.
const SHARE = { least: 0, most: 1, takesPercent: true, wanted: "a share from 0 to 1, or a percentage such as 90%" };
const COST = { least: 0, most: Number.MAX_VALUE, wanted: "a number of 0 or more" };
const BOXES = {
  min_precision: SHARE,
  min_recall: SHARE,
  max_flagged: { ...COST, takesPercent: true, wanted: "a number of rows, or a percentage of them such as 5%" },
  fp_cost: COST,
  fn_cost: COST,
  typed: { least: -Infinity, most: Infinity, wanted: "a number" },
};
const AIMS = { f1: "the best F1", precision: "the most precision", recall: "the most recall", cost: "the least cost", budget: "the whole budget" };

// What the boxes say, as { goal }, or else { problem }. A comma is not read, as 1,500 has two meanings.
// A budget that is a percentage comes as `max_flagged_share`.
function typedGoal() {
  const goal = {};
  for (const [id, { least, most, takesPercent, wanted }] of Object.entries(BOXES)) {
    const text = byId(id).value.trim();
    if (!text) continue;
    const percent = takesPercent && /^([\d.]+)\s*%$/.exec(text);
    const value = Number(percent ? `${percent[1]}e-2` : text); // Dividing would not give 0.333 for 33.3%.
    if (!(least <= value && value <= (percent ? 1 : most))) return { problem: `Type ${wanted}, with a point for decimals and no commas.` };
    goal[percent && id === "max_flagged" ? "max_flagged_share" : id] = value;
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

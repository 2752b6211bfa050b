// The goal that the reader types.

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

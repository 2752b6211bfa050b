// Chooses the best point of a curve for a goal, by the rules of curves/choice.py.
//
// A goal has the fields min_precision, min_recall, max_flagged, fp_cost and fn_cost, each a number
// or undefined. A choice is { at, isExact }, or { problem } if no point meets the goal. It is not
// exact if a better point may be among those that the page lacks.

// Returns the name of what is made best among the points that meet a goal's limits.
function objectiveOf({ min_precision, min_recall, max_flagged, fp_cost }) {
  if (isKnown(fp_cost)) return "cost";
  if (isKnown(min_precision)) return "recall";
  if (isKnown(min_recall)) return "precision";
  return isKnown(max_flagged) ? "budget" : "f1";
}

function choosePoint(curve, goal) {
  const objective = objectiveOf(goal);
  const budget = (goal.max_flagged ?? Infinity) * (1 + ROUNDING);
  const lastInBudget = curve.lastPointThat((at) => curve.flagged(at) <= budget);
  if (objective === "budget") {
    if (lastInBudget.at !== NOTHING_FLAGGED) return lastInBudget;
    return { problem: `No threshold flags so few. The fewest is ${curve.flagged(0)}.` };
  }

  // Any other objective is best met at a point where recall has just risen.
  const rises = curve.pointsWhereRecallRises();
  if (!rises.length) return { problem: "There are no positives, so no threshold can be chosen." };
  const merits = meritsOf(curve, goal);
  const isExact = holdsEveryCandidate(curve, goal);
  let allowed = rises.filter((at) => at <= lastInBudget.at);

  const mayFlagNothing = objective === "cost" && !goal.min_precision && !goal.min_recall;
  if (mayFlagNothing && !(highestMerit(allowed, merits.cost) > 0))
    return { at: NOTHING_FLAGGED, isExact };
  if (!allowed.length) {
    const fewest = curve.flagged(rises[0]);
    return { problem: `No threshold that finds a positive flags so few. The fewest is ${fewest}.` };
  }

  const minimums = { precision: goal.min_precision ?? 0, recall: goal.min_recall ?? 0 };
  for (const [figure, minimum] of Object.entries(minimums)) {
    const passing = allowed.filter((at) => merits[figure](at) >= minimum * (1 - ROUNDING));
    if (!passing.length) {
      const proviso = allowed.length < rises.length ? " within the other limits" : "";
      const best = ratioText(highestMerit(allowed, merits[figure]), 4, minimum);
      return {
        problem: `No threshold reaches that ${figure}${proviso}. The best is ${best}.`,
        isExact,
      };
    }
    allowed = passing;
  }

  const merit = merits[objective];
  const best = highestMerit(allowed, merit);
  const ties = allowed.filter((at) => best - merit(at) <= Math.abs(best) * ROUNDING);
  // Of equal precisions, the last point finds the most positives. Other ties go to the fewest
  // flags.
  return { at: objective === "precision" ? ties.at(-1) : ties[0], isExact };
}

// Returns, for each objective, a function that says how good a point is. Higher is better.
function meritsOf(curve, goal) {
  const caught = isKnown(curve.amount) ? curve.caught : curve.tp;
  return {
    f1: (at) => curve.tp[at] / (curve.flagged(at) + curve.positives), // Half of F1 ranks alike.
    precision: (at) => curve.tp[at] / curve.flagged(at),
    recall: (at) => curve.tp[at] / curve.positives,
    // This is the cost that a point saves, against flagging nothing.
    cost: (at) => goal.fn_cost * caught[at] - goal.fp_cost * curve.fp[at],
  };
}

function highestMerit(points, merit) {
  return points.reduce((highest, at) => Math.max(highest, merit(at)), -Infinity);
}

// Says whether thinning.py has kept every point that could be the best for a goal. A goal of
// several parts needs every point where recall rises, and a goal of one part needs fewer.
function holdsEveryCandidate(curve, goal) {
  const parts = [goal.min_precision, goal.min_recall, goal.max_flagged, goal.fp_cost].filter(
    isKnown,
  );
  return Boolean(parts.length <= 1 ? curve.has_every_optimum : curve.has_every_rise);
}

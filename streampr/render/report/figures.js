// Writes the confusion matrix and the figures of the point that the reader has chosen.

// An estimate has three digits, so that it cannot be taken for a count.
const roughMass = (value) => `about ${value.toLocaleString("en-US", { maximumSignificantDigits: 3 })}`;

// Which figures of a curve are estimates, as in labelling.py. Down-sampling leaves the positives as they were counted.
function estimatesOf(curve, data) {
  const positives = Boolean(curve.is_estimated) || data.has_assumed_prevalence;
  const negatives = positives || data.is_down_sampled;
  return { positives, negatives, recall: Boolean(curve.is_estimated) };
}

function showFigures(curve, at, goal, data) {
  const figures = curve.figures(at);
  const isEstimate = estimatesOf(curve, data);
  const ofPositives = isEstimate.positives ? roughMass : mass;
  const ofNegatives = isEstimate.negatives ? roughMass : mass;
  for (const [id, write] of Object.entries({ tp: ofPositives, fn: ofPositives, fp: ofNegatives, tn: ofNegatives })) {
    byId(id).textContent = write(figures[id]);
    byId(id).value = figures[id];
  }

  // A figure has at least the places of the minimum that it is to meet.
  const placesTyped = Math.max(...[goal.min_precision, goal.min_recall].map((least) => String(least ?? 0).length - 2));
  for (const id of ["precision", "recall", "f1", "rate"]) {
    const isRough = (id === "recall" ? isEstimate.recall : isEstimate.negatives) && isKnown(figures[id]);
    const places = Math.min(12, Math.max(isRough && figures[id] >= 0.1 ? 2 : 4, placesTyped));
    byId(id).textContent = `${isRough ? "about " : ""}${ratio(figures[id], places)}`;
  }
  showIntervals(curve, at, data.level);

  const amounts = `${ofPositives(figures.caught)} caught, ${ofPositives(figures.missed)} missed`;
  byId("amount").textContent = isKnown(curve.amount) ? amounts : "";
  const cost = ({ fp, missed }) => goal.fp_cost * fp + goal.fn_cost * missed;
  const costs = `${ofNegatives(cost(figures))}, against ${ofPositives(cost(curve.figures(-1)))} with no flags`;
  byId("cost").textContent = isKnown(goal.fp_cost) ? costs : "";
}

function showIntervals(curve, at, level) {
  for (const figure of ["precision", "recall"]) {
    let text = "";
    if (at >= 0 && isKnown(curve.figures(at)[figure])) {
      const interval = intervalOf(curve, at, figure, level);
      if (!interval) text = "For its interval, run streampr threshold.";
      else if (interval.low < interval.high) text = intervalText(interval, level);
    }
    writeWithTerms(byId(`${figure}_interval`), text);
  }
}

// Writes the confusion matrix and the figures of the point that the reader has chosen.
//
// Each figure goes into the element of explorer.html or matrix.html that has its name as the id.
// `data` is what render/explorer.py has put in the page.

// However many places a minimum is typed with, a figure gets no more than these.
const MOST_PLACES_FOR_A_MINIMUM = 12;

function showFigures(curve, at, goal, data) {
  const figures = curve.figures(at);
  const isEstimate = whatIsEstimated(curve, data);
  const positivesText = isEstimate.positives ? roughMassText : massText;
  const negativesText = isEstimate.negatives ? roughMassText : massText;

  const writerOfCell = {
    tp: positivesText,
    fn: positivesText,
    fp: negativesText,
    tn: negativesText,
  };
  for (const [cell, write] of Object.entries(writerOfCell)) {
    byId(cell).textContent = write(figures[cell]);
    byId(cell).value = figures[cell];
  }
  showRatios(figures, isEstimate, goal);
  showIntervals(curve, at, data.level);

  let amounts = "";
  if (isKnown(curve.amount)) {
    amounts = `${positivesText(figures.caught)} caught, ${positivesText(figures.missed)} missed`;
  }
  byId("amount").textContent = amounts;

  let costs = "";
  if (isKnown(goal.fp_cost)) {
    const costOf = ({ fp, missed }) => goal.fp_cost * fp + goal.fn_cost * missed;
    const costOfNoFlags = costOf(curve.figures(NOTHING_FLAGGED));
    const cost = costOf(figures);
    costs = `${negativesText(cost)}, against ${positivesText(costOfNoFlags)} with no flags`;
  }
  byId("cost").textContent = costs;
}

// Says which of a curve's figures are estimates, as labelling.py does.
// Down-sampling leaves the positives as they were counted, and an assumed prevalence leaves recall.
function whatIsEstimated(curve, data) {
  const recall = Boolean(curve.is_estimated);
  const positives = recall || data.has_assumed_prevalence;
  const negatives = positives || data.is_down_sampled;
  return { positives, negatives, recall };
}

function showRatios(figures, isEstimate, goal) {
  // A figure has at least the places of the minimum that it is to meet.
  const placesOf = (minimum) => String(minimum ?? 0).length - "0.".length;
  const placesTyped = Math.max(placesOf(goal.min_precision), placesOf(goal.min_recall));
  for (const name of ["precision", "recall", "f1", "rate"]) {
    const value = figures[name];
    const isRough =
      isKnown(value) && (name === "recall" ? isEstimate.recall : isEstimate.negatives);
    // An estimate has two places, unless it is so small that they would leave it a single digit.
    const usualPlaces = isRough && value >= 0.1 ? 2 : 4;
    const places = clamp(placesTyped, usualPlaces, MOST_PLACES_FOR_A_MINIMUM);
    byId(name).textContent = `${isRough ? "about " : ""}${ratioText(value, places)}`;
  }
}

function showIntervals(curve, at, level) {
  for (const figure of ["precision", "recall"]) {
    let text = "";
    if (at !== NOTHING_FLAGGED && isKnown(curve.figures(at)[figure])) {
      const interval = intervalOf(curve, at, figure, level);
      if (!interval) text = "For its interval, run streampr threshold.";
      else if (interval.low < interval.high) text = intervalText(interval, level);
    }
    writeWithTerms(byId(`${figure}_interval`), text);
  }
}

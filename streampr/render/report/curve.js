// A curve as the page holds it: its figures at a point, and the point of a threshold.
//
// Points are numbered from the strictest threshold, which flags the fewest rows. A large curve is
// thinned, so the page may lack points between those that it holds.

// The point before the first, which flags no row.
const NOTHING_FLAGGED = -1;

// points.js gives a curve a field for each column of the tables in points.py. Those used here are:
//   points                 The number of points.
//   positives, negatives   The mass of each class.
//   amount                 The amount of all positives, or NaN.
//   sign                   1 if high scores are flagged, and -1 if low scores are.
//   has_float32            Whether the scores were float32.
// And these, with a value for each point:
//   thresholds, tp, fp     The point's score, and the positives and the negatives that it flags.
//   caught                 The amount that the point flags.
//   skipped                Whether the page lacks some points right before this point.
//   far_ends               The strictest score in the point's bin, or NaN if it has a single score.
//   decimals               The fewest decimal places of a threshold for the point, or NaN.
class Curve {
  constructor(fields) {
    Object.assign(this, fields);
  }

  flagged(at) {
    return this.tp[at] + this.fp[at];
  }

  // Returns the confusion matrix at a point, and the figures that follow from it.
  figures(at) {
    const flagsNothing = at === NOTHING_FLAGGED;
    const tp = flagsNothing ? 0 : this.tp[at];
    const fp = flagsNothing ? 0 : this.fp[at];
    const caught = flagsNothing ? 0 : this.caught[at];
    const fn = Math.max(0, this.positives - tp);
    return {
      tp,
      fp,
      fn,
      tn: Math.max(0, this.negatives - fp),
      precision: tp / (tp + fp),
      recall: tp / this.positives,
      f1: tp / (tp + (fp + fn) / 2),
      rate: (tp + fp) / (this.positives + this.negatives),
      caught,
      missed: isKnown(this.amount) ? Math.max(0, this.amount - caught) : fn,
    };
  }

  // Returns the points that flag more positives than the point before.
  pointsWhereRecallRises() {
    return [...this.tp.keys()].filter((at) => this.tp[at] > (this.tp[at - 1] ?? 0));
  }

  // Returns { at, isExact } for the last point that passes a test, which all earlier points pass
  // too. The point is not exact if the page lacks points right after it, which might have passed.
  lastPointThat(passes) {
    const at = countWhile(this.points, passes) - 1;
    return { at, isExact: !this.skipped[at + 1] };
  }

  // Returns { at, isExact } for the point that flags what a threshold flags.
  pointAtThreshold(threshold) {
    // Times the sign, a higher number is a stricter threshold in either direction of scores.
    const signed = this.sign * threshold;
    // A float32 score of 0.7 is a little below the float64 0.7, and is still flagged at 0.7.
    const cutoff = Math.min(signed, this.sign * this.inPrecisionOfScores(threshold));
    const { at, isExact } = this.lastPointThat(
      (point) => this.sign * this.thresholds[point] >= cutoff,
    );

    const cutsNextBin = cutoff <= this.sign * this.far_ends[at + 1];
    // No score lies between a point and its short threshold, whatever the page lacks.
    const isWithinShortThreshold = signed >= this.sign * this.shortThreshold(at);
    return { at, isExact: (isExact && !cutsNextBin) || isWithinShortThreshold };
  }

  // Returns a threshold as a float32, if the scores are float32 and its seven digits spell the
  // threshold.
  inPrecisionOfScores(threshold) {
    if (!this.has_float32) return threshold;
    const float32 = Math.fround(threshold);
    return Number(float32.toPrecision(7)) === threshold ? float32 : threshold;
  }

  // Returns the number with the fewest digits that flags what a point does, as short_thresholds.py
  // does.
  shortThreshold(at) {
    if (at === NOTHING_FLAGGED) return this.sign * Infinity;
    const places = this.decimals[at];
    if (!isKnown(places)) return this.thresholds[at];

    // The score is rounded to the looser side. Parsing text gives the float nearest to a decimal.
    const signed = this.sign * this.thresholds[at];
    const asDecimal = (digits) => Number(`${digits}e${-places}`);
    let digits = Math.round(signed * 10 ** places);
    if (asDecimal(digits) > signed) digits -= 1;
    return this.sign * asDecimal(digits);
  }
}

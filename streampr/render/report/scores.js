// The horizontal axis of the charts that run along the scores, and the bars of the scores by class.
//
// Scores often crowd into a corner of their range. The axis is then *by rank*: a score's place is
// the share of the rows below it, in which both classes count alike.

const BAR_COUNT = 60;
// Scores are crowded if the middle 80% of the rows take up less than one such part of the range.
const PARTS_OF_THE_RANGE = 5;
// A curve with no more points than these reads well on an even scale, however they lie.
const MOST_UNCROWDED_POINTS = 20;
const MOST_TICK_DIGITS = 10;

// Returns { isByRank, range, positions, ticks }. `positions` says where each point of the curve
// lies on the axis. `wantsRank` is what the reader has chosen, or null to go by the scores.
function scoreAxisOf(curve, wantsRank) {
  const range = rangeOf(curve.thresholds);
  const isByRank = curve.points > 0 && (wantsRank ?? hasCrowdedScores(curve, range));
  if (!isByRank) {
    const [low, high] = range; // An infinite score is drawn at an end.
    return { isByRank, range, positions: curve.thresholds.map((score) => clamp(score, low, high)) };
  }

  // This turns a share flagged into a position, and also back. The axis ascends with the score.
  const mirrored = (share) => (curve.sign > 0 ? 1 - share : share);
  function ticks([low, high], mostSteps) {
    const positions = Array.from(
      { length: mostSteps + 1 },
      (_, step) => low + ((high - low) * step) / mostSteps,
    );
    const texts = distinctTexts(
      positions.map((position) => scoreThatFlags(curve, mirrored(position))),
    );
    return positions.map((value, index) => ({ value, text: texts[index] }));
  }
  const positions = curve.thresholds.map((_, at) => mirrored(shareFlagged(curve, at)));
  return { isByRank, range: [0, 1], positions, ticks };
}

// Returns the share of a class that a point flags, as the mean over the classes that have rows.
function shareFlagged({ tp, fp, positives, negatives }, at) {
  const sumOfShares = tp[at] / (positives || 1) + fp[at] / (negatives || 1);
  const hasBothClasses = positives > 0 && negatives > 0;
  return hasBothClasses ? sumOfShares / 2 : sumOfShares;
}

// Returns the score of the first point that flags a share of the rows.
function scoreThatFlags(curve, share) {
  const at = countWhile(curve.points, (point) => shareFlagged(curve, point) < share);
  return curve.thresholds[Math.min(curve.points - 1, at)];
}

function hasCrowdedScores(curve, range) {
  if (curve.points <= MOST_UNCROWDED_POINTS) return false;
  const middle = [scoreThatFlags(curve, 0.9), scoreThatFlags(curve, 0.1)];
  // The width is NaN if both scores are infinite, which counts as crowded.
  const isSpreadOut = Math.abs(halfWidthOf(middle)) > halfWidthOf(range) / PARTS_OF_THE_RANGE;
  return !isSpreadOut;
}

// Writes scores with one digit more than it takes to tell them apart, and with three at least.
function distinctTexts(scores) {
  const textsWith = (digits) => scores.map((score) => String(Number(score.toPrecision(digits))));
  const distinctScores = new Set(scores).size;
  let digits = 2;
  while (digits < MOST_TICK_DIGITS && new Set(textsWith(digits)).size !== distinctScores) digits++;
  return textsWith(Math.min(MOST_TICK_DIGITS, digits + 1));
}

// Returns a series with one class's share in each of some equal bars, which fill a range of the
// axis. `flagged` is the class's mass that each point flags, and `total` is its whole mass.
function barsOf(curve, axis, [low, high], { flagged, total }) {
  const edges = Array.from(
    { length: BAR_COUNT + 1 },
    (_, edge) => low * (1 - edge / BAR_COUNT) + (high * edge) / BAR_COUNT,
  );
  // Rows right on an edge belong to the bar on its stricter side, which the strictest edge lacks.
  const strictestEdge = curve.sign > 0 ? BAR_COUNT : 0;
  const massBeyondEdges = edges.map((position, edge) =>
    massBeyond(curve, axis, flagged, { position, isInclusive: edge !== strictestEdge }),
  );
  const leftEdges = edges.slice(0, -1);
  const shares = leftEdges.map(
    (_, bar) => Math.abs(massBeyondEdges[bar] - massBeyondEdges[bar + 1]) / (total || 1),
  );
  return { style: "bars", x: leftEdges, y: shares };
}

// Returns a class's mass on the stricter side of a position of the axis.
// Where the axis is by rank, or the page lacks points, the mass between two points is spread
// evenly.
function massBeyond(curve, { positions, isByRank }, flagged, { position, isInclusive }) {
  function isBeyond(at) {
    if (positions[at] === position) return isInclusive;
    return curve.sign * positions[at] > curve.sign * position;
  }
  const next = countWhile(curve.points, isBeyond);
  const massBefore = flagged[next - 1] ?? 0;
  const strictestRank = curve.sign > 0 ? 1 : 0;
  const positionBefore = positions[next - 1] ?? strictestRank;

  const isSpread = next < curve.points && (isByRank || curve.skipped[next]);
  if (!isSpread || positions[next] === positionBefore) return massBefore;
  const massBetween = flagged[next] - massBefore;
  return (
    massBefore + (massBetween * (position - positionBefore)) / (positions[next] - positionBefore)
  );
}

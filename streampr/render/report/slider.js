// The slider that moves the threshold. It gives the highest scores room, however rare the positives
// are.
//
// A point's *depth* says how far along the slider it is, from 0 at the strictest threshold to 1.

// Below this part of the positives, the slider is about even in the rows flagged. Above, it is
// logarithmic.
const PARTS_OF_THE_POSITIVES = 20;

// `way` is 1 for a key that raises the threshold. `stride` is in depth, and 0 moves by a single
// point.
const SLIDER_KEYS = {
  ArrowRight: { way: 1, stride: 0 },
  ArrowUp: { way: 1, stride: 0 },
  ArrowLeft: { way: -1, stride: 0 },
  ArrowDown: { way: -1, stride: 0 },
  PageUp: { way: 1, stride: 0.1 },
  PageDown: { way: -1, stride: 0.1 },
};

// Returns a point's depth, which goes half by its recall, and half by the logarithm of what it
// flags.
function depthOf(curve, at) {
  const { tp, positives, negatives, points } = curve;
  const unit = (positives || negatives) / PARTS_OF_THE_POSITIVES;
  function progressAt(point) {
    const recall = tp[point] / (positives || 1);
    const logShare =
      Math.log1p(curve.flagged(point) / unit) / Math.log1p((positives + negatives) / unit);
    return recall + logShare;
  }
  const first = progressAt(0);
  const last = progressAt(points - 1);
  return (progressAt(at) - first) / (last - first) || 0; // A curve of one point gives NaN.
}

function pointNearestTo(curve, depth) {
  const after = countWhile(curve.points - 1, (at) => depthOf(curve, at) < depth);
  if (after === 0) return after;
  const before = after - 1;
  const isBeforeNearer = depth - depthOf(curve, before) < depthOf(curve, after) - depth;
  return isBeforeNearer ? before : after;
}

// Calls `onThreshold` with each threshold that the reader moves to.
// Returns a function that puts the slider at a point of a curve.
function connectSlider(slider, onThreshold) {
  let curve = null;
  let at = 0;
  // This turns a depth into the slider's value, and also back. The slider ascends with the score.
  const mirrored = (share) => (curve.sign < 0 ? share : 1 - share);
  const moveTo = (point) => onThreshold(curve.shortThreshold(point));

  slider.addEventListener("input", () =>
    moveTo(pointNearestTo(curve, mirrored(slider.valueAsNumber))),
  );
  slider.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(SLIDER_KEYS, event.key)) return;
    event.preventDefault(); // The browser's own step might not reach the next point.
    const { way, stride } = SLIDER_KEYS[event.key];
    const wayAmongPoints = -curve.sign * way;
    let pointsToMove = 1;
    if (stride) {
      const target = pointNearestTo(curve, depthOf(curve, at) + wayAmongPoints * stride);
      pointsToMove = Math.max(1, Math.abs(target - at));
    }
    moveTo(clamp(at + wayAmongPoints * pointsToMove, 0, curve.points - 1));
  });

  return (shownCurve, point) => {
    curve = shownCurve;
    at = Math.max(point, 0);
    slider.value = mirrored(depthOf(curve, at));
  };
}

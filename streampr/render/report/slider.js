// The slider, which gives the highest scores room however rare the positives are.

// How far along a point is, from 0 at the strictest threshold: half by recall, and half by the
// logarithm of what is flagged, in twentieths of the positives.
function depthOf({ tp, fp, positives, negatives, points }, at) {
  const unit = (positives || negatives) / 20;
  const reach = (n) => tp[n] / (positives || 1) + Math.log1p((tp[n] + fp[n]) / unit) / Math.log1p((positives + negatives) / unit);
  return (reach(at) - reach(0)) / (reach(points - 1) - reach(0)) || 0;
}

// Calls `chosen` with each threshold that the reader moves to, and returns what puts the slider at a point.
function connectSlider(slider, chosen) {
  const KEYS = { ArrowRight: [1, 0], ArrowUp: [1, 0], ArrowLeft: [-1, 0], ArrowDown: [-1, 0], PageUp: [1, 0.1], PageDown: [-1, 0.1] };
  let [curve, at] = [null, 0];
  // The slider ascends, and thresholds descend unless lower scores are positive.
  const turned = (share) => (curve.sign < 0 ? share : 1 - share);

  function nearest(depth) {
    const after = countWhile(curve.points - 1, (n) => depthOf(curve, n) < depth);
    return after && depth - depthOf(curve, after - 1) < depthOf(curve, after) - depth ? after - 1 : after;
  }

  slider.addEventListener("input", () => chosen(curve.shortThreshold(nearest(turned(slider.valueAsNumber)))));
  slider.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault(); // A key moves by one point at least.
    const [way, stride] = [-curve.sign * KEYS[event.key][0], KEYS[event.key][1]];
    const steps = stride ? Math.max(1, Math.abs(nearest(depthOf(curve, at) + way * stride) - at)) : 1;
    chosen(curve.shortThreshold(Math.min(curve.points - 1, Math.max(0, at + way * steps))));
  });
  return (shown, point) => {
    [curve, at] = [shown, Math.max(point, 0)];
    slider.value = turned(depthOf(curve, at));
  };
}

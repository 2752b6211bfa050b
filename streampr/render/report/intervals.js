// The intervals of precision and recall at a point of a curve, as limits.py describes them.
//
// `level` describes the confidence level: its `name`, its normal quantiles `z` and `one_sided_z`,
// and the `steps` into which limits.py divides 1. An interval is { low, high, isRough }.

// Up to this count, Wilson's lower limit can be too high.
const LARGEST_POISSON_COUNT = 3;

// Returns the interval of the figure "precision" or "recall", or null if the page cannot know it.
function intervalOf(curve, at, figure, level) {
  if (curve.needs_only_counts) {
    const { tp, fp, fn } = curve.figures(at);
    return intervalFromCounts(tp, figure === "precision" ? fp : fn, level);
  }
  return curve.heldLimits ? intervalFromHeldLimits(curve, at, figure, level) : null;
}

// Returns the interval of hits / (hits + misses), for independent rows of equal weight.
function intervalFromCounts(hits, misses, level) {
  const rows = hits + misses;
  return {
    low: lowerLimitOfCount(hits, rows, level) / rows,
    high: 1 - lowerLimitOfCount(misses, rows, level) / rows,
  };
}

// Returns the lower limit of a count's expected value, as curves/intervals.py does. It is Wilson's
// score limit or, for a small count, the one-sided Poisson limit if that is lower. The Poisson
// limit is by the approximation of Wilson and Hilferty.
function lowerLimitOfCount(count, rows, { z, one_sided_z }) {
  const margin = z * Math.sqrt((count * (rows - count)) / rows + (z * z) / 4);
  const wilson = (count * count) / (count + (z * z) / 2 + margin);
  if (count > LARGEST_POISSON_COUNT) return wilson;
  const cubeRoot = Math.max(0, 1 - 1 / (9 * count) - one_sided_z / (3 * Math.sqrt(count)));
  return Math.min(wilson, count * cubeRoot ** 3);
}

// Returns the interval from the limits that the page holds for some of a curve's points.
// Before the first and after the last of those points, it returns null.
function intervalFromHeldLimits(curve, at, figure, level) {
  const pointsWithLimits = curve.heldLimits.places;
  const limitsAt = (index) => ({
    low: curve.heldLimits[`${figure}_low`][index] / level.steps,
    high: curve.heldLimits[`${figure}_high`][index] / level.steps,
  });
  const next = countWhile(pointsWithLimits.length, (index) => pointsWithLimits[index] < at);
  if (pointsWithLimits[next] === at) return limitsAt(next);
  if (next === 0 || next === pointsWithLimits.length) return null;

  // Between two points that have limits, each side takes the wider of their margins.
  function marginsAt(index) {
    const value = curve.figures(pointsWithLimits[index])[figure];
    const { low, high } = limitsAt(index);
    return { below: value - low, above: high - value };
  }
  const before = marginsAt(next - 1);
  const after = marginsAt(next);
  const value = curve.figures(at)[figure];
  return {
    low: Math.max(0, value - Math.max(before.below, after.below)),
    high: Math.min(1, value + Math.max(before.above, after.above)),
    isRough: true,
  };
}

// Writes an interval. It is rounded outwards, so that it still holds what it held.
function intervalText({ low, high, isRough }, level) {
  const places = isRough ? 2 : 4;
  const scale = 10 ** places;
  const slack = 1e-9; // So that rounding never moves a limit that already has so few places.
  const lowText = (Math.floor(low * scale + slack) / scale).toFixed(places);
  const highText = (Math.ceil(high * scale - slack) / scale).toFixed(places);
  return `${level.name} ${isRough ? "roughly " : ""}[${lowText}, ${highText}]`;
}

// The intervals of precision and recall at a point of a curve, as limits.py describes them.

// The lower limit of the expected value of a count among some rows, as in curves/intervals.py.
function fewest(count, rows, { z, one_sided_z }) {
  const spread = z * Math.sqrt((count * (rows - count)) / rows + (z * z) / 4);
  const wilson = (count * count) / (count + (z * z) / 2 + spread);
  if (count > 3) return wilson;
  const root = Math.max(0, 1 - 1 / (9 * count) - one_sided_z / (3 * Math.sqrt(count)));
  return Math.min(wilson, count * root ** 3);
}

function intervalFromCounts(hits, misses, level) {
  const rows = hits + misses;
  return { low: fewest(hits, rows, level) / rows, high: 1 - fewest(misses, rows, level) / rows };
}

// Returns { low, high, isRough } for the figure "precision" or "recall", or null if the page cannot know it.
function intervalOf(curve, at, figure, level) {
  const figures = curve.figures(at);
  if (curve.needs_only_counts) return intervalFromCounts(figures.tp, figure === "precision" ? figures.fp : figures.fn, level);
  if (!curve.heldLimits) return null;

  const places = curve.heldLimits.places;
  const lows = curve.heldLimits[`${figure}_low`];
  const highs = curve.heldLimits[`${figure}_high`];
  const next = countWhile(places.length, (n) => places[n] < at);
  if (places[next] === at) return { low: lows[next] / level.steps, high: highs[next] / level.steps };
  if (next === 0 || next === places.length) return null;

  // Between two points that have limits, each side takes the wider of their margins.
  const neighbours = [next - 1, next];
  const valueAt = (n) => curve.figures(places[n])[figure];
  const below = Math.max(...neighbours.map((n) => valueAt(n) - lows[n] / level.steps));
  const above = Math.max(...neighbours.map((n) => highs[n] / level.steps - valueAt(n)));
  return { low: Math.max(0, figures[figure] - below), high: Math.min(1, figures[figure] + above), isRough: true };
}

// An interval is rounded outwards, so that it still holds what it held.
function intervalText({ low, high, isRough }, level) {
  const places = isRough ? 2 : 4;
  const scale = 10 ** places;
  const slack = 1e-9; // So that rounding never moves a limit that already has so few places.
  const ends = [Math.floor(low * scale + slack), Math.ceil(high * scale - slack)];
  return `${level.name} ${isRough ? "roughly " : ""}[${ends.map((end) => (end / scale).toFixed(places)).join(", ")}]`;
}

// The axis and the bars of the charts that have the score across them.

const BARS = 60;

// Where each point lies across the charts of scores, ascending with the score, and the axis for that.
function scaleOf(curve, isByRank) {
  const { thresholds, tp, fp, positives, negatives, sign, points } = curve;
  const classes = Number(positives > 0) + Number(negatives > 0);
  const flagged = (n) => (tp[n] / (positives || 1) + fp[n] / (negatives || 1)) / classes;
  const reaching = (share) => Math.min(points - 1, countWhile(points, (n) => flagged(n) < share));
  const range = extent(thresholds);
  const middle = Math.abs(thresholds[reaching(0.1)] / 2 - thresholds[reaching(0.9)] / 2);
  const isCrowded = points > 20 && !(middle > (range[1] / 2 - range[0] / 2) / 5);
  if (!points || !(isByRank ?? isCrowded)) return { isByRank: false, range, xs: thresholds.map((t) => Math.min(range[1], Math.max(range[0], t))) };
  const turned = (share) => (sign > 0 ? 1 - share : share);
  const ticks = ([low, high], most) => {
    const places = Array.from({ length: most + 1 }, (_, n) => low + ((high - low) * n) / most);
    const scores = places.map((place) => thresholds[reaching(turned(place))]);
    const spelt = (digits) => scores.map((score) => String(+score.toPrecision(digits)));
    const digits = [2, 3, 4, 5, 6, 7, 8, 9, 10].find((n) => new Set(spelt(n)).size === new Set(scores).size);
    return places.map((place, n) => [place, spelt(Math.min(10, (digits ?? 10) + 1))[n]]);
  };
  return { isByRank: true, range: [0, 1], ticks, xs: thresholds.map((_, n) => turned(flagged(n))) };
}

// Each class's share in equal bars. What lies between two points is spread evenly between them,
// where the scale is by rank or the page lacks the points there.
function barsOf(curve, { xs, isByRank }, [low, high], flagged, total) {
  const edges = Array.from({ length: BARS + 1 }, (_, n) => low * (1 - n / BARS) + (high * n) / BARS);
  const beyond = edges.map((edge, place) => {
    const isOuter = place === (curve.sign > 0 ? BARS : 0);
    const n = countWhile(curve.points, (at) => (isOuter ? curve.sign * xs[at] > curve.sign * edge : curve.sign * xs[at] >= curve.sign * edge));
    const [before, from] = [flagged[n - 1] ?? 0, xs[n - 1] ?? Number(curve.sign > 0)];
    const isSpread = n < curve.points && (isByRank || curve.skipped[n]) && xs[n] !== from;
    return before + (isSpread ? ((flagged[n] - before) * (edge - from)) / (xs[n] - from) : 0);
  });
  return { style: "bars", x: edges.slice(0, -1), y: edges.slice(1).map((_, n) => Math.abs(beyond[n] - beyond[n + 1]) / (total || 1)) };
}

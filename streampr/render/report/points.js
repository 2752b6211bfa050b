// The points that points.py packed, and the best of them for a goal, by the rules of choice.py.

const ROUNDING = 1e-13;
const COLUMNS = ["thresholds", "tp", "fp", "caught", "skipped"];

async function unpack({ views, table, lower_is_positive }) {
  const text = atob(table);
  const zipped = new Uint8Array(text.length).map((_, n) => text.charCodeAt(n));
  const stream = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const [count, bytes] = [planes.length / 8, new Uint8Array(planes.length)];
  for (let byte = 0; byte < 8; byte++) for (let n = 0; n < count; n++) bytes[8 * n + byte] = planes[byte * count + n];
  const [numbers, length] = [new Float64Array(bytes.buffer), count / COLUMNS.length];
  let start = 0;
  return views.map((view) => {
    const from = (start += view.points) - view.points;
    const columns = COLUMNS.map((name, n) => [name, numbers.subarray(n * length + from, n * length + start)]);
    return new Curve({ ...view, ...Object.fromEntries(columns), sign: lower_is_positive ? -1 : 1 });
  });
}

// How many of the places from 0 pass a test that, once it fails, goes on failing.
function countWhile(length, passes) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Points run from the strictest threshold, and -1 flags nothing. `skipped` marks each point before
// which the page lacks some. A choice is { at, isExact }, or { problem } if there is none.
class Curve {
  constructor(fields) {
    Object.assign(this, fields);
  }

  figures(at) {
    const [tp, fp, caught] = at < 0 ? [0, 0, 0] : [this.tp[at], this.fp[at], this.caught[at]];
    const [fn, tn] = [Math.max(0, this.positives - tp), Math.max(0, this.negatives - fp)];
    const rate = (tp + fp) / (this.positives + this.negatives);
    const missed = this.amount === null ? fn : Math.max(0, this.amount - caught);
    return { tp, fp, fn, tn, precision: tp / (tp + fp), recall: tp / this.positives, f1: tp / (tp + (fp + fn) / 2), rate, caught, missed };
  }

  last(passes) {
    const at = countWhile(this.points, passes) - 1;
    return { at, isExact: !this.skipped[at + 1] };
  }

  threshold(value) {
    const choice = this.last((n) => this.sign * this.thresholds[n] >= this.sign * value);
    return { ...choice, isExact: choice.isExact || this.thresholds[choice.at] === value };
  }

  max_flagged(most) {
    const choice = this.last((n) => this.tp[n] + this.fp[n] <= most * (1 + ROUNDING));
    return choice.at < 0 ? { problem: `No threshold flags so few. The fewest is ${this.tp[0] + this.fp[0]}.` } : choice;
  }

  f1() {
    return this.best((n) => this.tp[n] / (this.tp[n] + this.fp[n] + this.positives));
  }

  min_precision(least) {
    const precision = (n) => this.tp[n] / (this.tp[n] + this.fp[n]);
    const choice = this.best((n) => (precision(n) >= least * (1 - ROUNDING) ? this.tp[n] : NaN));
    if (!choice.problem || !this.positives) return choice;
    return { problem: `No threshold reaches that precision. The best is ${ratio(precision(this.best(precision).at))}.` };
  }

  min_recall(least) {
    const reaches = (n) => this.tp[n] / this.positives >= least * (1 - ROUNDING);
    return this.best((n) => (reaches(n) ? this.tp[n] / (this.tp[n] + this.fp[n]) : NaN), true);
  }

  costs(alarm, miss) {
    const saving = (n) => miss * (this.amount === null ? this.tp : this.caught)[n] - alarm * this.fp[n];
    const choice = this.best(saving);
    return choice.problem || saving(choice.at) > 0 ? choice : { ...choice, at: -1 };
  }

  // Of equal merits the strictest wins, unless the one that finds the most is asked for.
  best(merit, findsMost = false) {
    const rising = [...this.tp.keys()].filter((n) => this.tp[n] > (this.tp[n - 1] ?? 0) && !Number.isNaN(merit(n)));
    if (!rising.length) return { problem: "There are no positives, so no threshold can be chosen." };
    const top = rising.reduce((most, n) => Math.max(most, merit(n)), -Infinity);
    const equals = rising.filter((n) => top - merit(n) <= Math.abs(top) * ROUNDING);
    return { at: equals.at(findsMost ? -1 : 0), isExact: this.has_every_optimum };
  }
}

// A figure is never rounded up to a round number, where it would seem to reach a goal that it misses.
function ratio(value, places = 4) {
  if (Number.isNaN(value)) return "n/a";
  const misleads = (text) => (text.endsWith("0") && +text > value * (1 + ROUNDING)) || (value > 0 && +text === 0);
  while (places < 15 && misleads(value.toFixed(places))) places++;
  return value.toFixed(places);
}

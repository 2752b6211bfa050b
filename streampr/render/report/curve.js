// A curve, and the best of its points for a goal, by the rules of choice.py.

const ROUNDING = 1e-13;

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
    const missed = isKnown(this.amount) ? Math.max(0, this.amount - caught) : fn;
    return { tp, fp, fn, tn, precision: tp / (tp + fp), recall: tp / this.positives, f1: tp / (tp + (fp + fn) / 2), rate, caught, missed };
  }

  last(passes) {
    const at = countWhile(this.points, passes) - 1;
    return { at, isExact: !this.skipped[at + 1] };
  }

  threshold(typed) {
    const rounded = this.has_float32 && +Math.fround(typed).toPrecision(7) === typed ? Math.fround(typed) : typed;
    const value = this.sign * Math.min(this.sign * typed, this.sign * rounded);
    const choice = this.last((n) => this.sign * this.thresholds[n] >= this.sign * value);
    const isInBin = this.sign * value <= this.sign * this.far_ends[choice.at + 1];
    const isAtPoint = this.sign * typed >= this.sign * this.shortThreshold(choice.at);
    return { ...choice, isExact: (choice.isExact && !isInBin) || isAtPoint };
  }

  // The number with the fewest digits that flags what a point does, as in short_thresholds.py.
  shortThreshold(at) {
    if (at < 0) return this.sign * Infinity;
    const places = this.decimals[at];
    if (!isKnown(places)) return this.thresholds[at];
    const signed = this.sign * this.thresholds[at];
    const decimal = (units) => Number(`${units}e${-places}`);
    const nearest = Math.round(signed * 10 ** places);
    return this.sign * decimal(decimal(nearest) > signed ? nearest - 1 : nearest);
  }

  // A goal has the fields of a Goal, each a number or undefined.
  choose(goal) {
    const { min_precision, min_recall, max_flagged, fp_cost } = goal;
    const [aim, flagged] = [aimOf(goal), (n) => this.tp[n] + this.fp[n]];
    const budget = this.last((n) => flagged(n) <= (max_flagged ?? Infinity) * (1 + ROUNDING));
    const tooFew = (n, which) => ({ problem: `No threshold${which} flags so few. The fewest is ${flagged(n)}.` });
    if (aim === "budget") return budget.at < 0 ? tooFew(0, "") : budget;

    // Any other aim is best met where recall has just risen.
    const rising = [...this.tp.keys()].filter((n) => this.tp[n] > (this.tp[n - 1] ?? 0));
    if (!rising.length) return { problem: "There are no positives, so no threshold can be chosen." };
    const merits = {
      f1: (n) => this.tp[n] / (flagged(n) + this.positives),
      precision: (n) => this.tp[n] / flagged(n),
      recall: (n) => this.tp[n] / this.positives,
      cost: (n) => goal.fn_cost * (isKnown(this.amount) ? this.caught : this.tp)[n] - fp_cost * this.fp[n],
    };
    const isSingle = [min_precision, min_recall, max_flagged, fp_cost].filter(isKnown).length <= 1;
    const isExact = Boolean(isSingle ? this.has_every_optimum : this.has_every_rise);
    let allowed = rising.filter((n) => n <= budget.at);
    const highest = (merit) => allowed.reduce((most, n) => Math.max(most, merit(n)), -Infinity);
    if (aim === "cost" && !min_precision && !min_recall && !(highest(merits.cost) > 0)) return { at: -1, isExact };
    if (!allowed.length) return tooFew(rising[0], " that finds a positive");
    for (const [name, least] of Object.entries({ precision: min_precision ?? 0, recall: min_recall ?? 0 })) {
      const [best, others] = [highest(merits[name]), allowed.length < rising.length ? " within the other limits" : ""];
      allowed = allowed.filter((n) => merits[name](n) >= least * (1 - ROUNDING));
      if (!allowed.length) return { problem: `No threshold reaches that ${name}${others}. The best is ${ratio(best, 4, least)}.`, isExact };
    }
    // Of equal precisions the lowest threshold finds the most. Other ties flag the fewest.
    const top = highest(merits[aim]);
    const equals = allowed.filter((n) => top - merits[aim](n) <= Math.abs(top) * ROUNDING);
    return { at: equals.at(aim === "precision" ? -1 : 0), isExact };
  }
}

// What is made best among the points that meet a goal's limits.
function aimOf({ min_precision, min_recall, max_flagged, fp_cost }) {
  if (isKnown(fp_cost)) return "cost";
  if (isKnown(min_precision)) return "recall";
  if (isKnown(min_recall)) return "precision";
  return isKnown(max_flagged) ? "budget" : "f1";
}

// A figure is never rounded up to a round number or to `goal`, where it would seem to reach a goal that it misses.
function ratio(value, places = 4, goal = Infinity) {
  if (Number.isNaN(value)) return "n/a";
  const misleads = (text) => ((text.endsWith("0") || +text >= goal) && +text > value * (1 + ROUNDING)) || (value > 0 && +text === 0);
  while (places < 15 && misleads(value.toFixed(places))) places++;
  return value.toFixed(places);
}

const mass = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 1 ? 6 : 2 });

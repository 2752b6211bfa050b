// The ranges and the ticks of a chart's axes.
//
// A range is [low, high]. A tick is { value, text }. Scores may be as large as a float64 allows, so
// the ends of a range are divided before they are subtracted, which keeps the difference finite.

const DAY_MS = 86_400_000;
// A range narrower than this cannot be divided into ticks without underflow.
const NARROWEST_RANGE = 1e-300;
// The share of a step by which rounding may have moved the end of a range past a tick.
const TICK_SLACK = 1e-9;

// Returns the range of the known values. Without two different values, the range includes 0 and 1.
function rangeOf(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    if (!isKnown(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  if (low > high) return [0, 1];
  if (halfWidthOf([low, high]) > NARROWEST_RANGE) return [low, high];
  return [Math.min(low, 0), Math.max(high, 1)];
}

const halfWidthOf = ([low, high]) => high / 2 - low / 2;

// Returns a range with a share of its width added at each end.
function padded([low, high], share) {
  const margin = (high - low) * share;
  return [low - margin, high + margin];
}

// Returns ticks at the multiples of a round step, which parts the range into `mostSteps` at most.
// A round step is 1, 2 or 5 times a power of ten. There are more steps if one tick would be alone.
function numberTicks([low, high], mostSteps) {
  const shortestStep = high / mostSteps - low / mostSteps;
  const power = 10 ** Math.floor(Math.log10(shortestStep));
  const isLongEnough = (factor) => factor * power >= shortestStep * (1 - TICK_SLACK);
  const step = power * [1, 2, 5, 10].find(isLongEnough);
  const firstMultiple = Math.ceil(low / step - TICK_SLACK);

  // A single tick gives no scale. With eight steps, a second tick always fits.
  const hasSingleTick = (firstMultiple + 1) * step > high;
  if (hasSingleTick && mostSteps < 8) return numberTicks([low, high], 2 * mostSteps);

  const ticks = [];
  for (let steps = 0; steps < mostSteps + 2; steps++) {
    // Fourteen digits turn 0.30000000000000004 into 0.3.
    const value = Number(((firstMultiple + steps) * step).toPrecision(14));
    if (value <= high + step * TICK_SLACK) ticks.push({ value, text: tickText(value) });
  }
  return ticks;
}

const COMPACT_DIGITS = 6;
const COMPACT_NUMBERS = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumSignificantDigits: COMPACT_DIGITS,
});

// Writes 20000 as "20K", unless that would lose digits. The notation has no letter beyond
// trillions.
function tickText(value) {
  const isLarge = Math.abs(value) >= 1e4 && Math.abs(value) < 1e15;
  const hasFewDigits = Number(value.toPrecision(COMPACT_DIGITS)) === value;
  return isLarge && hasFewDigits ? COMPACT_NUMBERS.format(value) : String(value);
}

// Returns ticks at powers of ten, unless the range is too narrow to hold two powers.
function powerTicks([low, high], mostSteps) {
  const lowestExponent = Math.ceil(Math.log10(low) - TICK_SLACK);
  const highestExponent = Math.floor(Math.log10(high) + TICK_SLACK);
  if (highestExponent <= lowestExponent) return numberTicks([low, high], mostSteps);

  const stride = Math.ceil((highestExponent - lowestExponent) / mostSteps);
  const ticks = [];
  for (let exponent = highestExponent; exponent >= lowestExponent; exponent -= stride) {
    const value = Number(`1e${exponent}`);
    ticks.push({ value, text: value < 0.001 ? value.toExponential() : String(value) });
  }
  return ticks;
}

// Returns ticks at some of the given times, which are at least a step apart.
function timeTicks(times, [low, high], mostSteps, isDaily) {
  const timesInView = [...new Set(times)].filter((time) => low <= time && time <= high);
  timesInView.sort((a, b) => a - b);
  const shortestStep = (high - low) / mostSteps;
  const ticks = [];
  for (const time of timesInView) {
    const isCrowded = ticks.length > 0 && time - ticks.at(-1).value < shortestStep;
    if (!isCrowded) ticks.push({ value: time, text: timeText(time, isDaily) });
  }
  return ticks;
}

// Returns a time, which comes as text, in milliseconds. A number stays as it is.
// Times are wall-clock readings, and are drawn as if in UTC, so that they read alike in every zone.
function asNumber(value) {
  return typeof value === "string" ? Date.parse(`${value}Z`) : value;
}

// Writes milliseconds as "2026-01-31 09:30", or as the date alone.
function timeText(time, isDaily) {
  const length = isDaily ? "2026-01-31".length : "2026-01-31T09:30".length;
  return new Date(time).toISOString().slice(0, length).replace("T", " ");
}

// A scale says how values are spaced along an axis. `forward` turns a value into a number that is
// drawn evenly, and `back` undoes that.
const LINEAR_SCALE = { forward: Number, back: Number, ticks: numberTicks };
const LOGARITHMIC_SCALE = { forward: Math.log10, back: (power) => 10 ** power, ticks: powerTicks };

// A value that lies outside the axis is drawn at most this many lengths of the axis away. That is
// far enough to keep the slope of a line that leaves the chart, and near enough for SVG.
const FARTHEST_SHARE = 9;

// Maps the values of a range to the pixels from `start`, for the low end, to `end`.
class Axis {
  constructor({ scale, range, start, end }) {
    this.scale = scale;
    this.range = range;
    this.start = start;
    this.end = end;
    this.evenLow = scale.forward(range[0]);
    this.evenHigh = scale.forward(range[1]);
  }

  // Returns the pixel of a value, to a tenth.
  pixelOf(value) {
    const offset = this.scale.forward(value) / 2 - this.evenLow / 2;
    const halfWidth = this.evenHigh / 2 - this.evenLow / 2;
    const share = clamp(offset / halfWidth, -FARTHEST_SHARE, FARTHEST_SHARE);
    return Number((this.start + (this.end - this.start) * share).toFixed(1));
  }

  // Returns the value at a pixel, or the nearer end of the range for a pixel beyond the axis.
  valueAt(pixel) {
    const share = clamp((pixel - this.start) / (this.end - this.start), 0, 1);
    return this.scale.back(this.evenLow * (1 - share) + this.evenHigh * share);
  }
}

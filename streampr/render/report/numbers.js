// Compares and searches numbers, and writes them as the terminal does in figures.py.

// Two numbers that differ by less than this share are equal but for rounding, as in
// curves/choice.py.
const ROUNDING = 1e-13;
// A float64 holds no more decimal places of a figure between 0 and 1.
const MOST_PLACES = 15;

// An unknown figure is NaN, null or undefined, depending on where it comes from.
const isKnown = Number.isFinite;

// Orders names as people do, with "r2" before "r10".
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// Returns how many of the indices 0, 1, 2 ... below `length` pass a test, by binary search.
// Once the test has failed for one index, it must fail for all later indices.
function countWhile(length, passes) {
  let low = 0;
  let high = length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Writes a figure such as a precision with `places` decimals, or with more where those would
// mislead. A figure is never rounded up to a round number or to `goal`, as it would seem to reach a
// goal that it misses. Nor is a figure above zero rounded down to zero.
function ratioText(value, places = 4, goal = Infinity) {
  if (Number.isNaN(value)) return "n/a";
  function misleads(text) {
    const shown = Number(text);
    const isRoundedUp = shown > value * (1 + ROUNDING);
    const looksLikeGoal = text.endsWith("0") || shown >= goal;
    const hasVanished = value > 0 && shown === 0;
    return (isRoundedUp && looksLikeGoal) || hasVanished;
  }
  while (places < MOST_PLACES && misleads(value.toFixed(places))) places++;
  return value.toFixed(places);
}

// Writes a number of rows, or their weight.
function massText(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: value < 1 ? 6 : 2 });
}

// Writes an estimated number of rows. It has three digits, so that it cannot be taken for a count.
function roughMassText(value) {
  return `about ${value.toLocaleString("en-US", { maximumSignificantDigits: 3 })}`;
}

// Unpacks the curves that points.py has packed, and the members that they belong to.
//
// A member is all rows, a class or a group. It has a curve over the whole time and one for each
// period. Each of those curves is a *view*, and the views are numbered in the order of the members.

// Returns { curves, members }. `curves` has the curve of each view. The first member is all rows.
//
// `tables` comes from points.py, and the other arguments from render/explorer.py. `starts` has
// [start, date] for each period in order of time, and a null wherever periods are missing. A
// member's `places` has, for each of its periods, an index into `starts`, or null without a time.
async function unpackCurves({ tables, members, starts, lower_is_positive }) {
  const [views, points, tallies, limits, scores] = await Promise.all([
    unpackTable(tables.views),
    unpackTable(tables.points),
    unpackTable(tables.tallies),
    unpackTable(tables.limits),
    unpackColumn(tables.scores),
  ]);
  // Many curves share a score, so a threshold is packed as an index into the distinct scores.
  points.thresholds = points.thresholds.map((index) => scores[index]);

  const takePoints = readerOf(points);
  const takeTallies = readerOf(tallies);
  const takeLimits = readerOf(limits);
  const curves = [];

  function nextCurve(fields) {
    const view = curves.length;
    const curve = new Curve({ view, sign: lower_is_positive ? -1 : 1, ...fields });
    // Among these, `points`, `tallies` and `limits` count the curve's rows in those three tables.
    for (const [name, column] of Object.entries(views)) curve[name] = column[view];
    Object.assign(curve, takePoints(curve.points));
    const { positives, negatives, amount } = curve;
    curve.tallied = new Curve({ positives, negatives, amount, ...takeTallies(curve.tallies) });
    curve.heldLimits = curve.limits ? takeLimits(curve.limits) : null;
    curves.push(curve);
    return curve;
  }

  function nextMember({ name, has_overall, places }) {
    const member = new Member(name);
    if (has_overall) member.overall = nextCurve({ member, name });
    for (const place of places) {
      const [start, date] = starts[place] ?? [null, "(missing)"];
      const curve = nextCurve({ member, name: `${name}, ${date}`, place, start, date });
      if (start) member.periods.push(curve);
    }
    return member;
  }

  return { members: members.map(nextMember), curves };
}

// Returns a function that takes the next few rows of a table, as a table that shares its memory.
function readerOf(table) {
  const columns = Object.entries(table);
  let start = 0;
  return (count) => {
    const rows = {};
    for (const [name, column] of columns) rows[name] = column.subarray(start, start + count);
    start += count;
    return rows;
  };
}

// Returns an object with a Float64Array for each column of a packed table.
async function unpackTable(table) {
  const names = Object.keys(table);
  const columns = await Promise.all(names.map((name) => unpackColumn(table[name])));
  return Object.fromEntries(names.map((name, index) => [name, columns[index]]));
}

// Returns a packed column as a Float64Array. Whole numbers come as the int32 steps between them.
async function unpackColumn({ is_whole, bytes: base64 }) {
  const planes = await inflate(base64);
  if (!is_whole) return new Float64Array(interleave(planes, Float64Array.BYTES_PER_ELEMENT));
  const steps = new Int32Array(interleave(planes, Int32Array.BYTES_PER_ELEMENT));
  const numbers = new Float64Array(steps);
  for (let index = 1; index < numbers.length; index++) numbers[index] += numbers[index - 1];
  return numbers;
}

// Returns the bytes that were deflated and then written in base 64.
async function inflate(base64) {
  const characters = atob(base64);
  const deflated = new Uint8Array(characters.length);
  for (let index = 0; index < characters.length; index++)
    deflated[index] = characters.charCodeAt(index);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Returns a buffer of numbers. `planes` has the first byte of every number, then the second, and so
// on.
function interleave(planes, bytesPerNumber) {
  const count = planes.length / bytesPerNumber;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0; plane < bytesPerNumber; plane++) {
    for (let index = 0; index < count; index++) {
      bytes[bytesPerNumber * index + plane] = planes[plane * count + index];
    }
  }
  return bytes.buffer;
}

class Member {
  constructor(name) {
    this.name = name;
    this.overall = null; // The curve over the whole time, if that is known.
    this.periods = []; // The curves of the periods that have a time.
  }

  // Returns { date, figures, isExact } for each period: what one threshold flags in that period.
  // A period whose curve is thinned also has *tallies*, which are its counts at some points of the
  // overall curve. tallies.py explains them.
  figuresByPeriod(threshold) {
    const overallPoint = this.overall?.pointAtThreshold(threshold);
    const isTallied = overallPoint?.isExact && Boolean(this.overall.is_tallied[overallPoint.at]);
    return this.periods.map((curve) => {
      const { date, tallied } = curve;
      const { at, isExact } = curve.pointAtThreshold(threshold);
      const fromPoints = curve.figures(at);
      if (isExact || !curve.tallies) return { date, figures: fromPoints, isExact };

      const lastTally =
        countWhile(curve.tallies, (tally) => tallied.places[tally] <= overallPoint.at) - 1;
      const fromTallies = tallied.figures(lastTally);
      // Neither flags too many rows, so whichever flags more is the nearer to the truth.
      const figures = fromTallies.rate >= fromPoints.rate ? fromTallies : fromPoints;
      return { date, figures, isExact: isTallied };
    });
  }
}

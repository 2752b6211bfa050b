// The curves that points.py packed, and the members that they belong to.

async function unpackColumn({ is_whole, bytes: text }) {
  const binary = atob(text);
  const zipped = new Uint8Array(binary.length);
  for (let n = 0; n < binary.length; n++) zipped[n] = binary.charCodeAt(n);
  const stream = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const size = is_whole ? 4 : 8;
  const [count, bytes] = [planes.length / size, new Uint8Array(planes.length)];
  for (let byte = 0; byte < size; byte++) for (let n = 0; n < count; n++) bytes[size * n + byte] = planes[byte * count + n];
  if (!is_whole) return new Float64Array(bytes.buffer);
  const numbers = new Float64Array(new Int32Array(bytes.buffer));
  for (let n = 1; n < count; n++) numbers[n] += numbers[n - 1];
  return numbers;
}

async function unpackTable(table) {
  return Promise.all(Object.entries(table).map(async ([name, column]) => [name, await unpackColumn(column)]));
}

// Returns the curve of each view, and the members: all rows, then the classes and the groups.
async function unpack({ tables, members, starts, lower_is_positive }) {
  const [views, points, tallies, limits] = await Promise.all([tables.views, tables.points, tables.tallies, tables.limits].map(unpackTable));
  const [scores, [, thresholds]] = [await unpackColumn(tables.scores), points.find(([name]) => name === "thresholds")];
  for (let n = 0; n < thresholds.length; n++) thresholds[n] = scores[thresholds[n]];
  const curves = [];
  let [firstPoint, firstTally, firstLimit] = [0, 0, 0];

  function nextCurve(member, fields) {
    const curve = new Curve({ member, view: curves.length, sign: lower_is_positive ? -1 : 1, ...fields });
    for (const [name, column] of views) curve[name] = column[curve.view];
    for (const [name, column] of points) curve[name] = column.subarray(firstPoint, firstPoint + curve.points);
    curve.tallied = new Curve({ positives: curve.positives, negatives: curve.negatives, amount: curve.amount });
    for (const [name, column] of tallies) curve.tallied[name] = column.subarray(firstTally, firstTally + curve.tallies);
    const ofThisCurve = ([name, column]) => [name, column.subarray(firstLimit, firstLimit + curve.limits)];
    curve.heldLimits = curve.limits ? Object.fromEntries(limits.map(ofThisCurve)) : null;
    firstPoint += curve.points;
    firstTally += curve.tallies;
    firstLimit += curve.limits;
    curves.push(curve);
    return curve;
  }

  const unpacked = members.map(({ name, has_overall, places }) => {
    const member = new Member(name);
    if (has_overall) member.overall = nextCurve(member, { name });
    for (const place of places) {
      const [start, date] = starts[place] ?? [null, "(missing)"];
      const curve = nextCurve(member, { name: `${name}, ${date}`, place, start, date });
      if (start) member.periods.push(curve);
    }
    return member;
  });
  return { curves, members: unpacked };
}

// All rows, a class or a group: its curve over the whole time, if that is known, and those of its periods.
class Member {
  constructor(name) {
    Object.assign(this, { name, overall: null, periods: [] });
  }

  // What one threshold flags in each period: by the period's own points, or failing those by its tallies.
  byPeriod(threshold) {
    const shared = this.overall?.threshold(threshold);
    const isTallied = shared?.isExact && Boolean(this.overall.is_tallied[shared.at]);
    return this.periods.map((curve) => {
      const { date, tallied, tallies } = curve;
      const own = curve.threshold(threshold);
      if (own.isExact || !tallies) return { date, figures: curve.figures(own.at), isExact: own.isExact };
      const found = [curve.figures(own.at), tallied.figures(countWhile(tallies, (n) => tallied.places[n] <= shared.at) - 1)];
      return { date, figures: found[Number(found[1].rate >= found[0].rate)], isExact: isTallied }; // Neither flags too many.
    });
  }
}

// The curves that points.py packed.

const COLUMNS = ["thresholds", "far_ends", "tp", "fp", "caught", "skipped"];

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

// Draws one series of a chart in SVG: a line, steps, dots or bars.
//
// A series has the fields of `Series` in charts.py, and a `colour`. The explorer's series may also
// have the style "bars", and `isRough`, which says for each point whether its height is
// approximate.

// `axes` has the Axis `across` and the Axis `up`, and `nameAt(value)` for a value of the first.
function drawSeries(plot, series, axes) {
  const group = add(plot, "g", series.is_faint ? { class: "faint" } : {});
  const points = pixelsOf(series, axes);
  if (series.style === "bars") {
    drawBars(group, series, points, axes);
    return;
  }
  if (series.style === "line") drawBand(group, series, points);
  add(group, "path", {
    d: pathOf(points, series.style === "steps"),
    fill: "none",
    stroke: series.colour,
    "stroke-width": lineWidthOf(series),
  });
  if (series.style === "dots") drawDots(group, series, points, axes);
}

// Returns { x, y, interval } in pixels for each point, or null for a point whose height is unknown.
// `interval` is { low, high }, or null.
function pixelsOf(series, { across, up }) {
  return Array.from(series.x, (value, index) => {
    const height = series.y[index];
    if (!isKnown(height)) return null;
    const point = { x: across.pixelOf(value), y: up.pixelOf(height), interval: null };
    const ends = series.intervals?.[index];
    if (ends?.every(isKnown)) {
      const [low, high] = ends;
      point.interval = { low: up.pixelOf(low), high: up.pixelOf(high) };
    }
    return point;
  });
}

function lineWidthOf(series) {
  if (series.is_faint) return 1;
  if (series.style === "dots" && !series.is_bold) return 1.5;
  return 2;
}

// Each point is the top left corner of a bar. All bars are as wide as the first.
function drawBars(group, series, points, { across, up }) {
  const width = Math.max(0, across.pixelOf(series.x[1]) - across.pixelOf(series.x[0]));
  const floor = up.pixelOf(0);
  for (const { x, y } of points) {
    const height = Math.max(0, floor - y);
    add(group, "rect", { x, width, y, height, fill: series.colour, opacity: 0.6 });
  }
}

// Shades the area between the low and the high ends of a line's intervals.
function drawBand(group, series, points) {
  const withIntervals = points.filter((point) => point?.interval);
  if (!withIntervals.length) return;
  const lowerEdge = withIntervals.map(({ x, interval }) => `${x},${interval.low}`);
  const upperEdge = withIntervals.map(({ x, interval }) => `${x},${interval.high}`);
  const outline = [...lowerEdge, ...upperEdge.reverse()].join(" ");
  add(group, "polygon", { points: outline, fill: series.colour, opacity: 0.2 });
}

// Draws each point as a dot with a tooltip, and its interval as a bar behind the dot.
function drawDots(group, series, points, axes) {
  let radius = points.length > 1 ? 2.5 : 5;
  if (series.is_faint) radius = 1.5;
  points.forEach((point, index) => {
    if (!point) return;
    const { x, y, interval } = point;
    if (interval) {
      const ends = { x1: x, x2: x, y1: interval.low, y2: interval.high };
      add(group, "line", { ...ends, stroke: series.colour, "stroke-width": 5, opacity: 0.25 });
    }
    const dot = add(group, "circle", { cx: x, cy: y, r: radius, fill: series.colour });
    add(dot, "title", {}, tooltipOf(series, index, axes));
  });
}

function tooltipOf(series, index, axes) {
  const names = [series.name, axes.nameAt(series.x[index])].filter(Boolean);
  const about = series.isRough?.[index] ? "about " : "";
  const height = Number(series.y[index].toPrecision(6));
  return `${names.join(", ")}: ${about}${height}`;
}

// Returns the `d` of an SVG path through some points. A null among the points breaks the line.
// With `isSteps`, the path first moves up or down to the height of a point, and then across to it.
function pathOf(points, isSteps) {
  let path = "";
  let isPenUp = true;
  let column = []; // The latest points, which all lie in one column of pixels.

  function drawColumn() {
    for (const { x, y } of visiblePointsOf(column)) {
      if (isPenUp) path += `M${x} ${y}`;
      else if (isSteps) path += `V${y}H${x}`;
      else path += `L${x} ${y}`;
      isPenUp = false;
    }
    column = [];
  }

  for (const point of points) {
    if (!point) {
      drawColumn();
      path += " ";
      isPenUp = true;
      continue;
    }
    if (column.length && Math.round(point.x) !== Math.round(column[0].x)) drawColumn();
    column.push(point);
  }
  drawColumn();
  return path.trim();
}

// Of the points in one column of pixels, only four show: the first, the last, the lowest and the
// highest.
function visiblePointsOf(column) {
  if (column.length <= 4) return column;
  const first = column[0];
  const last = column.at(-1);
  if (column.every(({ y }) => y === first.y)) return [first, last];
  const extremes = rangeOf(column.map(({ y }) => y)).map((y) => ({ x: first.x, y }));
  return [first, ...extremes, last];
}

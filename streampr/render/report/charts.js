// Draws a chart in SVG: its legend, its grid, its series and its caption. A drag across zooms in.
//
// A chart has the fields of `Chart` in charts.py. The explorer's charts may also have these:
//   range                    The range of the horizontal axis.
//   ticks(range, mostSteps)  Returns the ticks of that axis.
//   zoom                     An object whose `range` the reader has zoomed to. Charts may share it.
//   redraw()                 Is called after a zoom, in place of drawing this chart alone again.

const COLOURS = [
  "#2f7ed8",
  "#e8833a",
  "#2ca089",
  "#b15fc4",
  "#d64f5f",
  "#8c5a3c",
  "#c9b011",
  "#f08fc0",
  "#5fd0e8",
];
const GREY = "#98a1ad";
const HOW_TO_READ_A_CURVE =
  "Each point is one threshold. Further right, the model catches more of the positives. " +
  "Higher up, more of its flags are right. The nearer a curve comes to the top right, the better.";

// Lengths are in pixels. The margins hold the ticks' texts and the titles of the axes.
const MARGINS = { left: 58, right: 36, top: 10, bottom: 42 };
const NARROWEST_CHART = 280;
const USUAL_HEIGHT = 300;
const TALLEST_SQUARE = 420;
// The series may stick out of the grid by this much, so that a dot on its edge is whole.
const OVERHANG = 6;
// An axis that fits its data ends at this multiple of the highest value.
const HEADROOM = 1.05;
// A shorter drag is taken for a click.
const SHORTEST_DRAG = 5;

// While the page is printed, charts are drawn for the width of a sheet, and then only scaled.
const paper = { isInUse: false, wide: 700, half: 350 };

// Replaces the contents of a figure by a chart. Returns what is needed to draw markers on the
// chart: the SVG element `plot`, the Axis `across` and the Axis `up`.
function drawChart(figure, chart) {
  chart.zoom ??= {};
  const series = seriesToDraw(chart);
  const level = levelOf(chart);
  // A precision-recall curve is known by its axis, and gets a square frame and a reading aid.
  const isCurve = chart.across === "Recall" && series[0]?.style === "steps";

  figure.replaceChildren();
  drawLegend(figure, series, level);

  const frame = frameOf(figure, { isSquare: isCurve || chart.is_logarithmic });
  const svg = add(figure, "svg", {
    viewBox: `0 0 ${frame.width} ${frame.height}`,
    role: "img",
    "aria-label": `${chart.up} against ${chart.across}`,
  });
  const axes = axesOf(chart, series, frame);
  drawGrid(svg, frame, axes);
  if (isCurve) {
    drawAxisTitles(svg, frame, {
      across: "Recall: the share of positives caught",
      up: "Precision: the share of flags that are right",
    });
  } else {
    drawAxisTitles(svg, frame, chart);
  }

  const plot = addClippedPlot(svg, frame);
  if (axes.immature) shadeImmature(svg, plot, frame, axes);
  drawGuides(plot, frame, axes, { level, start: chart.start });
  const background = series.filter((line) => line.is_faint);
  const foreground = series.filter((line) => !line.is_faint);
  for (const line of [...background, ...foreground]) drawSeries(plot, line, axes);

  const caption = add(figure, "figcaption");
  const sentences = [isCurve && HOW_TO_READ_A_CURVE, chart.note, " "];
  writeWithTerms(caption, sentences.filter(Boolean).join(" "));
  if (!hasCategories(chart))
    connectZoom({ figure, chart, svg, caption, frame, across: axes.across });
  return { plot, across: axes.across, up: axes.up };
}

const hasCategories = (chart) => chart.categories?.length > 0;
const hasTimes = (series) => typeof series.x[0] === "string";

// Returns copies of a chart's series, each with its colour, and with any times as numbers.
function seriesToDraw(chart) {
  let coloursTaken = 0;
  function colourOf(series) {
    if (isKnown(series.colour_number)) return COLOURS[series.colour_number % COLOURS.length];
    if (series.colour) return series.colour;
    if (series.is_muted || series.is_faint) return GREY;
    if (series.is_bold) return "var(--ink)";
    const colour = COLOURS[coloursTaken % COLOURS.length];
    coloursTaken += 1;
    return colour;
  }
  return chart.series.map((series) => ({
    ...series,
    x: hasTimes(series) ? series.x.map(asNumber) : series.x,
    colour: colourOf(series),
  }));
}

// Returns a chart's horizontal line as { name, height }, or null if it has none to draw.
function levelOf(chart) {
  const [name, height] = chart.level ?? [];
  return isKnown(height) ? { name, height } : null;
}

function drawLegend(figure, series, level) {
  const legend = add(figure, "p", { class: "legend" });
  function addEntry(name, colour, isDot) {
    const entry = add(legend, "span");
    const swatch = add(entry, "i", isDot ? { class: "dot" } : {});
    swatch.style.background = colour;
    entry.append(name);
  }
  for (const line of series) {
    if (!line.is_faint) addEntry(line.name, line.colour, line.x.length === 1);
  }
  const faintCount = series.filter((line) => line.is_faint).length;
  if (faintCount) addEntry(`${faintCount} others`, GREY, false);
  if (level) writeWithTerms(add(legend, "span"), `- - ${level.name}`);
}

// Returns the size of the picture, and the four edges of its grid.
// The picture is drawn as wide as it is shown, so that its text keeps its size.
function frameOf(figure, { isSquare }) {
  let width = Math.max(figure.clientWidth, NARROWEST_CHART);
  if (paper.isInUse) width = figure.closest(".wide") ? paper.wide : paper.half;
  const height = isSquare ? Math.min(TALLEST_SQUARE, width) : USUAL_HEIGHT;
  return {
    width,
    height,
    left: MARGINS.left,
    right: width - MARGINS.right,
    top: MARGINS.top,
    bottom: height - MARGINS.bottom,
  };
}

// Returns the Axis `across` and the Axis `up`, and the ticks of each. `nameAt(value)` returns the
// category or the time at a place across, or null. `immature` is the range of times to shade, or
// null.
function axesOf(chart, series, frame) {
  const scale = chart.is_logarithmic ? LOGARITHMIC_SCALE : LINEAR_SCALE;
  const isTimed = chart.series.some(hasTimes);
  const times = isTimed ? series.flatMap((line) => [...line.x]) : [];
  const isDaily = times.every((time) => time % DAY_MS === 0);
  const immature = isTimed && chart.immature ? chart.immature.map(asNumber) : null;

  function wholeRange() {
    if (chart.range) return chart.range;
    if (chart.is_logarithmic) return chart.heights;
    if (hasCategories(chart)) return [-0.5, chart.categories.length - 0.5];
    if (isTimed) return padded(rangeOf([...times, immature?.at(-1)]), 0.02);
    return [0, 1];
  }

  function ticksAcross(range) {
    if (hasCategories(chart)) return chart.categories.map((text, value) => ({ value, text }));
    // Dates, and the numbers of a zoomed or a ranked axis, have longer texts than round numbers.
    let pixelsPerTick = 70;
    if (isTimed) pixelsPerTick = 130;
    else if (chart.zoom.range || chart.ticks) pixelsPerTick = 100;
    const mostSteps = Math.max(2, Math.floor((frame.right - frame.left) / pixelsPerTick));
    if (isTimed) return timeTicks(times, range, mostSteps, isDaily);
    return (chart.ticks ?? scale.ticks)(range, mostSteps);
  }

  function nameAt(value) {
    return chart.categories?.[value] ?? (isTimed ? timeText(value, isDaily) : null);
  }

  const rangeAcross = chart.zoom.range ?? wholeRange();
  const rangeUp = chart.heights ?? rangeOfHeights(series, levelOf(chart));
  return {
    across: new Axis({ scale, range: rangeAcross, start: frame.left, end: frame.right }),
    up: new Axis({ scale, range: rangeUp, start: frame.bottom, end: frame.top }),
    ticksAcross: ticksAcross(rangeAcross),
    ticksUp: scale.ticks(rangeUp, 6),
    nameAt,
    immature,
  };
}

// Returns a range that holds every point, every interval and the level.
function rangeOfHeights(series, level) {
  const heights = series.flatMap((line) => [...line.y, ...(line.intervals ?? []).flat()]);
  return padded(rangeOf([...heights, level?.height]), 0.05);
}

function drawGrid(svg, { left, right, top, bottom }, axes) {
  for (const { value, text } of axes.ticksAcross) {
    const x = axes.across.pixelOf(value);
    add(svg, "line", { class: "grid", x1: x, x2: x, y1: top, y2: bottom });
    add(svg, "text", { x, y: bottom + 17, "text-anchor": "middle" }, text);
  }
  for (const { value, text } of axes.ticksUp) {
    const y = axes.up.pixelOf(value);
    add(svg, "line", { class: "grid", x1: left, x2: right, y1: y, y2: y });
    add(svg, "text", { x: left - 7, y: y + 4, "text-anchor": "end" }, text);
  }
}

function drawAxisTitles(svg, { left, right, top, bottom, height }, titles) {
  add(
    svg,
    "text",
    { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" },
    titles.across,
  );
  const upright = `translate(12 ${(top + bottom) / 2}) rotate(-90)`;
  add(svg, "text", { transform: upright, "text-anchor": "middle" }, titles.up);
}

// Returns an inner SVG element with the same coordinates, which clips what lies beyond the grid.
function addClippedPlot(svg, { left, right, bottom }) {
  const x = left - OVERHANG;
  const width = right - left + 2 * OVERHANG;
  const height = bottom + OVERHANG;
  return add(svg, "svg", { x, y: 0, width, height, viewBox: `${x} 0 ${width} ${height}` });
}

// Shades the times whose rows are too young to count.
function shadeImmature(svg, plot, { left, right, top, bottom, width }, axes) {
  const [from, to] = axes.immature.map((time) => clamp(axes.across.pixelOf(time), left, right));
  add(plot, "rect", { class: "shade", x: from, width: to - from, y: top, height: bottom - top });
  const widthOfWord = 62;
  add(svg, "text", { x: Math.min(from + 5, width - widthOfWord), y: bottom - 6 }, "Immature");
}

// Draws the horizontal line at `level` and the vertical line at the time `start`, where given.
function drawGuides(plot, { left, right, top, bottom }, axes, { level, start }) {
  if (level) {
    const y = axes.up.pixelOf(level.height);
    add(plot, "line", { class: "guide", x1: left, x2: right, y1: y, y2: y });
  }
  if (start) {
    const x = axes.across.pixelOf(asNumber(start));
    add(plot, "line", { class: "guide", x1: x, x2: x, y1: top, y2: bottom });
  }
}

// Lets the reader zoom in by a drag across the chart, and out again by a button in the caption.
function connectZoom({ figure, chart, svg, caption, frame, across }) {
  function zoomTo(range) {
    chart.zoom.range = range;
    if (chart.redraw) chart.redraw();
    else drawChart(figure, chart);
  }

  if (chart.zoom.range) {
    const button = add(caption, "button", { type: "button" }, "Zoom out");
    button.addEventListener("click", () => zoomTo(null));
  } else {
    add(caption, "span", { class: "hint", style: "margin: 0" }, "Drag across to zoom.");
  }
  connectDrag(svg, frame, ({ from, to }) => {
    const low = across.valueAt(from);
    const high = across.valueAt(to);
    if (high - low > Math.abs(low) * ROUNDING) zoomTo([low, high]);
  });
}

// Shades what the reader drags across, and then calls `onDragged` with its pixels as { from, to }.
function connectDrag(svg, frame, onDragged) {
  let startPixel = null;
  let shade = null;

  function pixelOf(event) {
    const onScreen = svg.getBoundingClientRect();
    return ((event.clientX - onScreen.left) * frame.width) / onScreen.width;
  }

  function draggedUpTo(event) {
    const pixel = pixelOf(event);
    return { from: Math.min(startPixel, pixel), to: Math.max(startPixel, pixel) };
  }

  svg.addEventListener("pointerdown", (event) => {
    startPixel = pixelOf(event);
    shade = add(svg, "rect", { class: "shade", y: frame.top, height: frame.bottom - frame.top });
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!shade) return;
    const { from, to } = draggedUpTo(event);
    setAttributes(shade, { x: from, width: to - from });
  });
  svg.addEventListener("pointerup", (event) => {
    if (!shade) return;
    const dragged = draggedUpTo(event);
    if (dragged.to - dragged.from > SHORTEST_DRAG) onDragged(dragged);
  });
  svg.addEventListener("lostpointercapture", () => {
    shade?.remove();
    shade = null;
  });
}

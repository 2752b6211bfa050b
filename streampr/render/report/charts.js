// Draws a chart, as charts.py describes one, in SVG. Text from a log only becomes a text node.

const COLOURS = ["#2f7ed8", "#e8833a", "#2ca089", "#b15fc4", "#d64f5f", "#8c5a3c", "#c9b011", "#f08fc0", "#5fd0e8"];
const MUTED = "#98a1ad";
const HOW_TO_READ_A_CURVE =
  "Each point is one threshold. Further right, the model catches more of the positives. " +
  "Higher up, more of its flags are right. The nearer a curve comes to the top right, the better.";
const isKnown = Number.isFinite;
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const byId = (id) => document.getElementById(id);

// While the page is printed, charts are drawn for the width of a sheet, and then only scaled.
const paper = { isInUse: false, wide: 700, half: 350 };

function add(parent, tag, attributes = {}, text = undefined) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// Times are wall-clock readings, and are drawn as if in UTC.
const asNumber = (value) => (typeof value === "string" ? Date.parse(`${value}Z`) : value);

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (isKnown(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high) return [0, 1];
  return high / 2 - low / 2 > 1e-300 ? [low, high] : [Math.min(low, 0), Math.max(high, 1)];
}

function padded([low, high], share) {
  return [low - (high - low) * share, high + (high - low) * share];
}

function numberTicks([low, high], most) {
  const rough = high / most - low / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough * (1 - 1e-9));
  const first = Math.ceil(low / step - 1e-9);
  const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 6 });
  if ((first + 1) * step > high && most < 8) return numberTicks([low, high], 2 * most); // One tick is no scale.
  return Array.from({ length: most + 2 }, (_, n) => +((first + n) * step).toPrecision(14))
    .filter((value) => value <= high + step * 1e-9)
    .map((value) => [value, Math.abs(value) >= 1e4 && Math.abs(value) < 1e15 ? short.format(value) : String(value)]);
}

// Powers of ten, unless the range is too narrow to hold two.
function powerTicks([low, high], most) {
  const [first, last] = [Math.ceil(Math.log10(low) - 1e-9), Math.floor(Math.log10(high) + 1e-9)];
  if (last <= first) return numberTicks([low, high], most);
  const stride = Math.ceil((last - first) / most);
  return Array.from({ length: (last - first) / stride + 1 }, (_, n) => Number(`1e${last - n * stride}`)).map((value) => [value, value < 0.001 ? value.toExponential() : String(value)]);
}

const timeName = (time, isDaily) => new Date(time).toISOString().slice(0, isDaily ? 10 : 16).replace("T", " ");

function timeTicks(times, [low, high], most, isDaily) {
  const inView = [...new Set(times)].filter((time) => low <= time && time <= high).sort((a, b) => a - b);
  const ticks = [];
  for (const time of inView) if (!(time - ticks.at(-1) < (high - low) / most)) ticks.push(time);
  return ticks.map((time) => [time, timeName(time, isDaily)]);
}

// Of the points in one column of pixels, the first, the last, the lowest and the highest are seen.
function pathOf(points, isSteps) {
  let [d, column] = ["", []];
  const finish = () => {
    const heights = column.map(([, y]) => y);
    const ends = column.length > 4 ? extent(heights).map((y) => [column[0][0], y]) : [];
    const isFlat = heights.every((y) => y === heights[0]);
    const shown = ends.length ? [column[0], ...(isFlat ? [] : ends), column.at(-1)] : column;
    for (const [x, y] of shown) d += !d || d.endsWith(" ") ? `M${x} ${y}` : isSteps ? `V${y}H${x}` : `L${x} ${y}`;
    column = [];
  };
  for (const point of points) {
    if (!point || (column.length && Math.round(point[0]) !== Math.round(column[0][0]))) finish();
    if (point) column.push(point);
    else d += " ";
  }
  finish();
  return d.trim();
}

// Beyond a Chart, `chart` may have: `range`, of the horizontal axis; `ticks(range, most)` for that
// axis; `bars` as a style; `isRough` for a series' points; `zoom`, to share with other charts; and `redraw`, to call after zooming.
function drawChart(figure, chart) {
  const zoom = chart.zoom ?? (chart.zoom = {});
  const redraw = chart.redraw ?? (() => drawChart(figure, chart));
  const series = chart.series.map((each) => ({ ...each, x: typeof each.x[0] === "string" ? each.x.map(asNumber) : each.x }));
  for (const line of series) if (isKnown(line.colour_number)) line.colour = COLOURS[line.colour_number % COLOURS.length];
  let used = 0;
  for (const each of series) each.colour ??= each.is_muted || each.is_faint ? MUTED : each.is_bold ? "var(--ink)" : COLOURS[used++ % COLOURS.length];
  const isTimed = chart.series.some((each) => typeof each.x[0] === "string");
  const isDaily = isTimed && series.every((each) => each.x.every((time) => time % 86_400_000 === 0));
  const immature = isTimed && chart.immature ? chart.immature.map(asNumber) : [];
  const xs = chart.range ?? [...series.flatMap((each) => [...each.x]), ...immature.slice(1)];
  const categories = chart.categories?.length ? chart.categories : null;
  const [warp, unwarp, ticksOf] = chart.is_logarithmic ? [Math.log10, (power) => 10 ** power, powerTicks] : [Number, Number, numberTicks];
  const whole = chart.range ?? (chart.is_logarithmic ? chart.heights : categories ? [-0.5, categories.length - 0.5] : isTimed ? padded(extent(xs), 0.02) : [0, 1]);
  const across = zoom.range ?? whole;
  const heights = () => series.flatMap((each) => [...each.y, ...(each.intervals ?? []).flat()]);
  const up = chart.heights ?? padded(extent([...heights(), chart.level?.[1]]), 0.05);
  const isCurve = chart.across === "Recall" && series[0]?.style === "steps";

  figure.replaceChildren();
  const legend = add(figure, "p", { class: "legend" });
  const faint = series.filter((each) => each.is_faint);
  const others = faint.length ? [{ name: `${faint.length} others`, colour: MUTED }] : [];
  for (const { name, colour, x: places } of [...series.filter((each) => !each.is_faint), ...others]) {
    const entry = add(legend, "span");
    add(entry, "i", places?.length === 1 ? { class: "dot" } : {}).style.background = colour;
    entry.append(name);
  }
  if (isKnown(chart.level?.[1])) writeWithTerms(add(legend, "span"), `- - ${chart.level[0]}`);

  const width = paper.isInUse ? paper[figure.closest(".wide") ? "wide" : "half"] : Math.max(figure.clientWidth, 280); // So that text keeps its size.
  const height = isCurve || chart.is_logarithmic ? Math.min(420, width) : 300;
  const [left, right, top, bottom] = [58, width - 36, 10, height - 42];
  const svg = add(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${chart.up} against ${chart.across}` });
  const share = (value, [low, high]) => Math.min(9, Math.max(-9, (warp(value) / 2 - warp(low) / 2) / (warp(high) / 2 - warp(low) / 2)));
  const x = (value) => +(left + (right - left) * share(value, across)).toFixed(1);
  const y = (value) => +(bottom - (bottom - top) * share(value, up)).toFixed(1);

  const most = Math.max(2, Math.floor((right - left) / (isTimed ? 130 : zoom.range || chart.ticks ? 100 : 70)));
  const ticks = categories?.map((name, n) => [n, name]) ?? (isTimed ? timeTicks(xs.slice(0, xs.length - immature.length / 2), across, most, isDaily) : (chart.ticks ?? ticksOf)(across, most));
  for (const [value, text] of ticks) {
    add(svg, "line", { class: "grid", x1: x(value), x2: x(value), y1: top, y2: bottom });
    add(svg, "text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, text);
  }
  for (const [value, text] of ticksOf(up, 6)) {
    add(svg, "line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) });
    add(svg, "text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, text);
  }
  add(svg, "text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, isCurve ? "Recall: the share of positives caught" : chart.across);
  add(svg, "text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, isCurve ? "Precision: the share of flags that are right" : chart.up);

  const frame = { x: left - 6, y: 0, width: right - left + 12, height: bottom + 6 };
  const plot = add(svg, "svg", { ...frame, viewBox: Object.values(frame).join(" ") }); // It clips.
  if (immature.length) {
    const [from, to] = immature.map((time) => Math.min(right, Math.max(left, x(time))));
    add(plot, "rect", { class: "shade", x: from, width: to - from, y: top, height: bottom - top });
    add(svg, "text", { x: Math.min(from + 5, width - 62), y: bottom - 6 }, "Immature");
  }
  if (isKnown(chart.level?.[1])) add(plot, "line", { class: "guide", x1: left, x2: right, y1: y(chart.level[1]), y2: y(chart.level[1]) });
  if (chart.start) add(plot, "line", { class: "guide", x1: x(asNumber(chart.start)), x2: x(asNumber(chart.start)), y1: top, y2: bottom });
  const placeName = (value) => categories?.[value] ?? (isTimed ? timeName(value, isDaily) : null);
  for (const each of [...faint, ...series.filter((own) => !own.is_faint)]) drawSeries(plot, each, x, y, placeName);

  const caption = add(figure, "figcaption");
  writeWithTerms(caption, [isCurve && HOW_TO_READ_A_CURVE, chart.note, " "].filter(Boolean).join(" "));
  const zoomTo = (range) => ((zoom.range = range), redraw());
  if (zoom.range) add(caption, "button", { type: "button" }, "Zoom out").addEventListener("click", () => zoomTo(null));
  else if (!categories) add(caption, "span", { class: "hint", style: "margin: 0" }, "Drag across to zoom.");
  if (!categories) onDrag(svg, width, { y: top, height: bottom - top }, (ends) => {
    const at = (pixel) => Math.min(1, Math.max(0, (pixel - left) / (right - left)));
    const range = ends.map((pixel) => unwarp(warp(across[0]) * (1 - at(pixel)) + warp(across[1]) * at(pixel)));
    if (range[1] - range[0] > Math.abs(range[0]) * 1e-13) zoomTo(range);
  });
  return { plot, x, y, top, bottom };
}

function drawSeries(frame, { name, x: xs, y: ys, intervals, style, colour, is_faint, is_bold, isRough }, x, y, placeName) {
  const plot = add(frame, "g", is_faint ? { class: "faint" } : {});
  const points = Array.from(xs, (value, n) => (isKnown(ys[n]) ? [x(value), y(ys[n])] : null));
  const ends = points.map((point, n) => (point && intervals?.[n]?.every(isKnown) ? intervals[n].map(y) : null));
  if (style === "bars") {
    points.forEach(([from, height], n) => add(plot, "rect", { x: from, width: Math.max(0, x(xs[1]) - x(xs[0])), y: height, height: Math.max(0, y(0) - height), fill: colour, opacity: 0.6 }));
    return;
  }
  if (style === "line" && ends.some(Boolean)) {
    const side = (end) => ends.flatMap((pair, n) => (pair ? [`${points[n][0]},${pair[end]}`] : []));
    add(plot, "polygon", { points: [...side(0), ...side(1).reverse()].join(" "), fill: colour, opacity: 0.2 });
  }
  add(plot, "path", { d: pathOf(points, style === "steps"), fill: "none", stroke: colour, "stroke-width": is_faint ? 1 : style === "dots" && !is_bold ? 1.5 : 2 });
  if (style !== "dots") return;
  points.forEach((point, n) => {
    if (!point) return;
    if (ends[n]) add(plot, "line", { x1: point[0], x2: point[0], y1: ends[n][0], y2: ends[n][1], stroke: colour, "stroke-width": 5, opacity: 0.25 });
    const dot = add(plot, "circle", { cx: point[0], cy: point[1], r: is_faint ? 1.5 : points.length > 1 ? 2.5 : 5, fill: colour });
    add(dot, "title", {}, `${[name, placeName(xs[n])].filter(Boolean).join(", ")}: ${isRough?.[n] ? "about " : ""}${+ys[n].toPrecision(6)}`);
  });
}

function onDrag(svg, width, band, chosen) {
  const pixelOf = ({ clientX }) => ((clientX - svg.getBoundingClientRect().left) * width) / svg.getBoundingClientRect().width;
  let [start, shade] = [null, null];
  const endsOf = (event) => [start, pixelOf(event)].sort((a, b) => a - b);
  svg.addEventListener("pointerdown", (event) => {
    [start, shade] = [pixelOf(event), add(svg, "rect", { class: "shade", ...band })];
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    const [from, to] = endsOf(event);
    shade?.setAttribute("x", from);
    shade?.setAttribute("width", to - from);
  });
  svg.addEventListener("lostpointercapture", () => (shade?.remove(), (shade = null)));
  svg.addEventListener("pointerup", (event) => {
    const [from, to] = endsOf(event);
    if (shade && to - from > 5) chosen([from, to]);
  });
}

// Draws the report from its data. Text from a log only ever becomes a text node.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#2f7ed8", "#e8833a", "#2ca089", "#b15fc4", "#d64f5f", "#8c7a2b", "#3fb1d1", "#7d8794"];
const [BLUE, ORANGE] = COLOURS;

function draw(parent, tag, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  set(element, attributes);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

// An axis with ticks at round numbers.
function axis(title, low, high) {
  const rough = high / 6 - low / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  const first = Math.ceil(low / step - 1e-9);
  const ticks = Array.from({ length: 8 }, (_, n) => (first + n) * step)
    .filter((value) => value <= high + step * 1e-9)
    .map((value) => [value, String(+value.toPrecision(12))]);
  return { title, low, high, ticks };
}

function scoreAxis(title) {
  if (!data.log) return axis(title, ...data.range);
  const { low, high, ticks } = axis(title, ...data.range.map(Math.log10));
  const powers = ticks.filter(([power]) => Number.isInteger(power));
  return { title, low, high, scale: (value) => Math.log10(Math.max(value, 0)), ticks: powers.map(([n]) => [10 ** n, `1e${n}`]) };
}

function chart(id, across, up, legend, width = 520, height = 320) {
  const section = byId(id);
  width = Math.min(width, Math.max(section.clientWidth, 300)); // So that text keeps its size.
  const key = section.appendChild(document.createElement("p"));
  key.className = "legend";
  for (const [name, colour] of legend) {
    key.appendChild(document.createElement("i")).style.background = colour;
    key.append(name);
  }
  const label = section.querySelector("h2").textContent;
  const svg = draw(section, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  const [left, right, top, bottom] = [56, width - 34, 10, height - 42];
  const share = (value, { low, high, scale = Number }) =>
    Math.min(1, Math.max(0, (scale(value) / 2 - low / 2) / (high / 2 - low / 2)));
  const x = (value) => left + (right - left) * share(value, across);
  const y = (value) => bottom - (bottom - top) * share(value, up);
  for (const [value, text] of across.ticks) {
    draw(svg, "line", { class: "grid", x1: x(value), x2: x(value), y1: top, y2: bottom });
    draw(svg, "text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, text);
  }
  for (const [value, text] of up.ticks) {
    draw(svg, "line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) });
    draw(svg, "text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, text);
  }
  draw(svg, "text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, across.title);
  const turned = `translate(12 ${(top + bottom) / 2}) rotate(-90)`;
  draw(svg, "text", { transform: turned, "text-anchor": "middle" }, up.title);

  return {
    svg, x, y,
    // Each height holds from the point before it.
    steps(xs, ys, colour) {
      const d = xs.map((at, n) => (n ? `V${y(ys[n])}H${x(at)}` : `M${x(at)} ${y(ys[n])}`)).join("");
      draw(svg, "path", { d, fill: "none", stroke: colour, "stroke-width": 2 });
    },
    guide() {
      const line = draw(svg, "line", { class: "guide", y1: top, y2: bottom });
      return (value) => set(line, { x1: x(value), x2: x(value) });
    },
  };
}

const thresholds = data.thresholds.map((value) => ({ inf: Infinity, "-inf": -Infinity })[value] ?? value);
const precision = data.tp.map((tp, n) => tp / (tp + data.fp[n]));
const recall = data.tp.map((tp) => tp / data.positives);

function drawCurve() {
  const legend = [["Model", BLUE], ["Chance level", "var(--soft)"]];
  const { svg, x, y, steps } = chart("curve", axis("Recall", 0, 1), axis("Precision", 0, 1), legend);
  if (!data.positives) return () => {};
  const chance = y(data.positives / (data.positives + data.negatives));
  draw(svg, "line", { class: "guide", x1: x(0), x2: x(1), y1: chance, y2: chance });
  steps(...data.outline, BLUE);
  const marker = draw(svg, "circle", { id: "marker", r: 6, fill: ORANGE });
  return (n) => set(marker, { cx: x(recall[n]), cy: y(precision[n]) });
}

function drawRatios() {
  const legend = [["Precision", BLUE], ["Recall", ORANGE]];
  const { steps, guide } = chart("ratios", scoreAxis("Threshold"), axis("", 0, 1), legend);
  const fromAll = (values) => [...values].reverse();
  steps(fromAll(thresholds), fromAll(precision), BLUE);
  if (data.positives) steps(fromAll(thresholds), fromAll(recall), ORANGE);
  return guide();
}

function drawScores() {
  const classes = [["Positives", ORANGE, data.bars.positive], ["Negatives", BLUE, data.bars.negative]];
  const tallest = Math.max(...data.bars.positive, ...data.bars.negative) || 1;
  const up = axis("Share of the class", 0, tallest * 1.05);
  const { svg, x, y, guide } = chart("scores", scoreAxis("Score"), up, classes);
  const [left, right] = data.range.map(x);
  for (const [, fill, shares] of classes) {
    const width = (right - left) / shares.length;
    shares.forEach((share, n) => {
      const height = Math.max(0, y(0) - y(share));
      draw(svg, "rect", { x: left + n * width, y: y(share), width, height, fill, opacity: 0.6 });
    });
  }
  return guide();
}

function drawTrend() {
  byId("trend").hidden = false;
  const instant = (text) => Date.parse(`${text}Z`);
  const times = [...new Set(data.trend.flatMap((line) => line.times))].sort();
  const daily = times.every((text) => text.endsWith("T00:00:00"));
  const ticks = times
    .filter((_, n) => n % Math.ceil(times.length / (innerWidth < 700 ? 3 : 7)) === 0)
    .map((text) => [instant(text), text.slice(0, daily ? 10 : 16).replace("T", " ")]);
  const [first, last] = [times[0], times.at(-1)].map(instant);
  // The shortest step is a period. Months and days of summer time are a little longer than that.
  const period = times.slice(1).reduce((least, text, n) => Math.min(least, instant(text) - instant(times[n])), Infinity);
  const margin = (last - first) / 50 || 1;
  const across = { title: "Start of the period", low: first - margin, high: last + margin, ticks };
  const legend = data.trend.map(({ name }, n) => [name || "AP, with its interval", COLOURS[n]]);
  const { svg, x, y } = chart("trend", across, axis("Average precision", 0, 1), legend, 1080, 300);
  data.trend.forEach(({ times, values, intervals }, line) => {
    const colour = COLOURS[line];
    let d = "";
    values.forEach((value, n) => {
      if (value === null) return; // A period without positives leaves a gap.
      const at = x(instant(times[n]));
      const [low, high] = intervals[n].map((end) => y(end ?? value));
      const follows = n && values[n - 1] !== null && instant(times[n]) - instant(times[n - 1]) < 1.5 * period;
      d += `${follows ? "L" : "M"}${at} ${y(value)}`;
      draw(svg, "line", { x1: at, x2: at, y1: low, y2: high, stroke: colour, "stroke-width": 5, opacity: 0.22 });
      draw(svg, "circle", { cx: at, cy: y(value), r: 2.5, fill: colour });
    });
    draw(svg, "path", { d, fill: "none", stroke: colour, "stroke-width": 1.5 });
  });
  if (data.not_drawn) {
    const note = byId("trend").appendChild(document.createElement("p"));
    note.textContent = `These are the groups whose AP fell the most. ${data.not_drawn} more are not drawn.`;
  }
}

// A click on a heading sorts by its column, and the search box filters by the rows' names.
function connectTable(box) {
  const table = box.parentElement.querySelector("table");
  const [headings, rows] = [[...table.tHead.rows[0].cells], [...table.tBodies[0].rows]];
  const names = rows.map((row) => [...row.cells].map((cell) => cell.title).join(" ").toLowerCase());
  box.hidden = !table.querySelector(".text");
  box.addEventListener("input", () => {
    rows.forEach((row, n) => (row.hidden = !names[n].includes(box.value.trim().toLowerCase())));
  });
  const byText = new Intl.Collator("en", { numeric: true }).compare;
  const byNumber = (a, b) => Number.isNaN(a) - Number.isNaN(b) || a - b;
  headings.forEach((heading, column) => {
    const isText = heading.matches(".text");
    const valueOf = ({ title, textContent }) => (isText ? title : parseFloat(textContent.replace(/\[|,(?=\d)/g, "")));
    heading.tabIndex = 0;
    heading.addEventListener("keydown", (event) => event.key === "Enter" && heading.click());
    heading.addEventListener("click", () => {
      const way = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = way > 0 ? "ascending" : "descending";
      const keyed = rows.map((row) => [valueOf(row.cells[column]), row]);
      keyed.sort(([a], [b]) => way * (isText ? byText : byNumber)(a, b));
      for (const [, row] of keyed) table.tBodies[0].append(row);
    });
  });
}

function connectSlider() {
  const [moveMarker, ...guides] = [drawCurve(), drawRatios(), drawScores()];
  const slider = byId("slider");
  const last = thresholds.length - 1;
  // The slider ascends, and thresholds descend unless lower scores are positive.
  const turned = (n) => (data.lower_is_positive ? +n : last - n);
  const mass = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 1 ? 6 : 2 });
  // Rounded down, so that a figure never seems to reach a goal that it misses.
  const ratio = (value) => (Number.isNaN(value) ? "n/a" : (Math.floor(value * 1e4 + 1e-9) / 1e4).toFixed(4));

  function show() {
    const n = turned(slider.value);
    const [tp, fp] = [data.tp[n], data.fp[n]];
    const [fn, tn] = [Math.max(0, data.positives - tp), Math.max(0, data.negatives - fp)];
    for (const [id, value] of Object.entries({ tp, fp, fn, tn })) byId(id).textContent = mass(value);
    const ratios = { precision: precision[n], recall: recall[n], f1: tp / (tp + (fp + fn) / 2) };
    for (const [id, value] of Object.entries(ratios)) byId(id).textContent = ratio(value);
    byId("threshold").textContent = data.spelt[n];
    slider.setAttribute("aria-valuetext", data.spelt[n]);
    moveMarker(n);
    for (const move of guides) move(thresholds[n]);
  }

  slider.max = last;
  slider.value = turned(data.best);
  slider.addEventListener("input", show);
  addEventListener("pageshow", show);
  show();
}

if (thresholds.length) connectSlider();
if (data.trend.length) drawTrend();
document.querySelectorAll("input[type=search]").forEach(connectTable);

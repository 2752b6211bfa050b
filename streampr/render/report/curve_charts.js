// The explorer's three charts of one curve, and the markers of the chosen threshold on them.
//
// The charts are precision against recall, precision and recall against the threshold, and the
// scores by class. The last two share their horizontal axis, from scores.js, and zoom together.

const [BLUE, ORANGE, GREEN, PURPLE] = COLOURS;

class CurveCharts {
  // `allRows` is the curve that is drawn in grey behind any other. `onChange` is called when the
  // reader zooms or picks another scale, and has to draw the charts again.
  constructor(allRows, onChange) {
    this.allRows = allRows;
    this.onChange = onChange;
    this.curveZoom = {};
    this.scoreZoom = {};
    this.wantsRank = null; // Until the reader picks a scale, the scores decide.
    this.markers = []; // Each is { element, attributesAt(point) }.

    const scaleMenu = byId("scale");
    scaleMenu.addEventListener("input", () => {
      this.wantsRank = scaleMenu.value === "rank";
      this.zoomOutOfScores();
      onChange();
    });
  }

  zoomOutOfScores() {
    this.scoreZoom.range = null;
  }

  draw(curve) {
    for (const id of ["curve", "ratios", "scores"]) {
      figureIn(id).style.visibility = curve.is_known ? "" : "hidden";
    }
    const axis = scoreAxisOf(curve, this.wantsRank);
    this.markers = [
      this.drawPrecisionRecall(curve),
      this.drawRatios(curve, axis),
      this.drawScores(curve, axis),
    ];
    byId("scale").value = axis.isByRank ? "rank" : "linear";
  }

  // Moves the markers to a point of the curve that was drawn last.
  mark(at) {
    const isHidden = at === NOTHING_FLAGGED;
    for (const { element, attributesAt } of this.markers) {
      element.style.visibility = isHidden ? "hidden" : "";
      if (!isHidden) setAttributes(element, attributesAt(at));
    }
  }

  // Each of the methods below draws a chart, and returns its marker.
  drawPrecisionRecall(curve) {
    const series = [precisionRecallSeries(curve)];
    if (curve !== this.allRows)
      series.unshift({ ...precisionRecallSeries(this.allRows), is_muted: true });
    // This series is only for the legend. The marker is drawn apart, so that it can move.
    series.push({ name: "The chosen threshold", colour: ORANGE, x: [0], y: [NaN] });
    const { plot, across, up } = drawChart(figureIn("curve"), {
      across: "Recall", // By this title, drawChart() knows a precision-recall curve.
      up: "Precision",
      series,
      heights: [0, 1],
      level: ["Chance level", curve.positives / (curve.positives + curve.negatives)],
      zoom: this.curveZoom,
      redraw: this.onChange,
    });
    function attributesAt(at) {
      const { recall, precision } = curve.figures(at);
      return { cx: across.pixelOf(recall || 0), cy: up.pixelOf(precision || 0) };
    }
    return { element: add(plot, "circle", { id: "marker", r: 6, fill: ORANGE }), attributesAt };
  }

  drawRatios(curve, axis) {
    // A step holds its height from the point before, so the line starts where all rows are flagged.
    const reversed = (values) => values.slice().reverse();
    const steps = (values) => ({
      style: "steps",
      x: reversed(axis.positions),
      y: reversed(values),
    });
    const precisions = curve.tp.map((tp, at) => tp / curve.flagged(at));
    const recalls = curve.tp.map((tp) => tp / curve.positives);
    const series = [
      { name: "Precision", colour: GREEN, ...steps(precisions) },
      { name: "Recall", colour: PURPLE, ...steps(recalls) },
    ];
    return this.drawAlongScores("ratios", axis, {
      across: "Threshold",
      up: "",
      series,
      heights: [0, 1],
    });
  }

  drawScores(curve, axis) {
    const range = this.scoreZoom.range ?? axis.range;
    const positives = barsOf(curve, axis, range, { flagged: curve.tp, total: curve.positives });
    const negatives = barsOf(curve, axis, range, { flagged: curve.fp, total: curve.negatives });
    const tallest = Math.max(...positives.y, ...negatives.y) || 1;
    return this.drawAlongScores("scores", axis, {
      across: "Score",
      up: "Share of the class",
      series: [
        { name: "Positives", colour: ORANGE, ...positives },
        { name: "Negatives", colour: BLUE, ...negatives },
      ],
      heights: [0, tallest * HEADROOM],
    });
  }

  drawAlongScores(sectionId, axis, chart) {
    const { plot, across, up } = drawChart(figureIn(sectionId), {
      ...chart,
      across: axis.isByRank ? `${chart.across}, spread out by rank` : chart.across,
      range: axis.range,
      ticks: axis.ticks,
      zoom: this.scoreZoom,
      redraw: this.onChange,
    });
    function attributesAt(at) {
      const x = across.pixelOf(axis.positions[at]);
      return { x1: x, x2: x };
    }
    return {
      element: add(plot, "line", { class: "guide", y1: up.end, y2: up.start }),
      attributesAt,
    };
  }
}

const figureIn = (sectionId) => byId(sectionId).querySelector("figure");

// Returns a curve as the steps whose area is its AP. The first step reaches back to a recall of 0.
function precisionRecallSeries(curve) {
  const rises = curve.pointsWhereRecallRises();
  const recalls = rises.map((at) => curve.tp[at] / curve.positives);
  const precisions = rises.map((at) => curve.tp[at] / curve.flagged(at));
  const apText = isKnown(curve.ap) ? curve.ap.toFixed(4) : "n/a";
  return {
    name: `${curve.name}: AP = ${apText}`,
    style: "steps",
    x: [0, ...recalls],
    y: [precisions[0], ...precisions],
  };
}

// The two charts: quality against speed or cost, and a threshold curve.

const CHART_MARGIN = { left: 48, right: 16, top: 14, bottom: 42 };
const UNIT_INTERVAL_TICKS = [0, 0.25, 0.5, 0.75, 1];
const LABEL_HEIGHT = 14;
const MAX_TICK_STEP_COUNT = 6;
const textMeasurementContext = document.createElement("canvas").getContext("2d");

// Return a function that maps the domain of `axis` to the pixels from `startPixel` to `endPixel`.
function createScale(axis, startPixel, endPixel) {
  const transform = axis.isLogarithmic ? Math.log10 : (value) => value;
  const [low, high] = axis.domain.map(transform);
  return (value) => startPixel + ((transform(value) - low) / (high - low || 1)) * (endPixel - startPixel);
}

// Return an SVG element with a grid and axis titles, and its scales. An axis is { domain, ticks, title }.
function createChart({ width, height, xAxis, yAxis, label }) {
  const { left, top } = CHART_MARGIN;
  const right = width - CHART_MARGIN.right;
  const bottom = height - CHART_MARGIN.bottom;
  const scaleX = createScale(xAxis, left, right);
  const scaleY = createScale(yAxis, bottom, top);
  const createText = (position, text, anchor = "middle") =>
    createElement("text", { ...position, "text-anchor": anchor }, text);
  const svg = createElement(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, width, role: "group", "aria-label": label, class: "chart" },
    xAxis.ticks.map((tick) => [
      createElement("line", { x1: scaleX(tick), x2: scaleX(tick), y1: top, y2: bottom, class: "grid" }),
      createText({ x: scaleX(tick), y: bottom + 16 }, formatCompact(tick)),
    ]),
    yAxis.ticks.map((tick) => [
      createElement("line", { x1: left, x2: right, y1: scaleY(tick), y2: scaleY(tick), class: "grid" }),
      createText({ x: left - 6, y: scaleY(tick) + 4 }, formatCompact(tick), "end"),
    ]),
    createText({ x: (left + right) / 2, y: height - 6 }, xAxis.title),
    createText({ transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` }, yAxis.title),
  );
  return { svg, scaleX, scaleY };
}

// Return the ticks within each power of ten, for a domain whose ends differ by the factor `ratio`.
function getLogTickMultipliers(ratio) {
  if (ratio > 300) return [1];
  if (ratio > 6) return [1, 2, 5];
  return [1, 1.5, 2, 3, 5, 7];
}

function createLogAxis(values, title) {
  const low = Math.min(...values) / 1.5;
  const high = Math.max(...values) * 1.5;
  const ticks = [];
  for (let exponent = -6; exponent < 10; exponent++) {
    for (const multiplier of getLogTickMultipliers(high / low)) {
      const tick = multiplier * 10 ** exponent;
      if (tick >= low && tick <= high) ticks.push(tick);
    }
  }
  return { domain: [low, high], ticks, isLogarithmic: true, title: `${title} (log scale)` };
}

function createLinearAxis(values, title, isLowerBetter) {
  const padding = 0.08 * (Math.max(...values) - Math.min(...values)) || 0.05;
  const low = Math.min(...values) - padding;
  const high = Math.max(...values) + padding;
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / MAX_TICK_STEP_COUNT));
  const steps = [1, 2, 5, 10].map((multiplier) => multiplier * magnitude);
  const step = steps.find((candidate) => (high - low) / candidate <= MAX_TICK_STEP_COUNT);
  const ticks = Array.from({ length: MAX_TICK_STEP_COUNT + 1 }, (_, index) => (Math.ceil(low / step) + index) * step);
  return {
    domain: isLowerBetter ? [high, low] : [low, high],
    ticks: ticks.filter((tick) => tick >= 0 && tick <= high),
    title,
  };
}

// Return the points that no other point dominates on both axes, by descending quality.
function findParetoFrontier(points, efficiencyKey) {
  const getEfficiency = (point) => (efficiencyKey === "cost" ? -point.x : point.x);
  const frontier = [];
  for (const point of [...points].sort((a, b) => a.cy - b.cy || getEfficiency(b) - getEfficiency(a))) {
    if (!frontier.length || getEfficiency(point) > getEfficiency(frontier.at(-1))) frontier.push(point);
  }
  return frontier;
}

// Return the { left, right, y } nearest to `point` for a label that overlaps none of `occupiedBoxes`.
function findLabelBox(point, labelWidth, occupiedBoxes, { width, height }) {
  const clampLeft = (left) => Math.max(52, Math.min(left, width - labelWidth - 2));
  const leftEdges = [point.cx + 9, point.cx - 9 - labelWidth].map(clampLeft);
  // 0, -4, 4, -8, 8 and so on.
  const yOffsets = Array.from({ length: height / 2 }, (_, index) => (index % 2 ? -2 * index - 2 : 2 * index));
  const candidates = yOffsets.flatMap((offset) =>
    leftEdges.map((left) => ({ left, right: left + labelWidth, y: point.cy + offset })),
  );
  const areDisjoint = (a, b) => Math.abs(a.y - b.y) >= LABEL_HEIGHT || a.right <= b.left || b.right <= a.left;
  const isAvailable = (box) =>
    box.y > 8 && box.y < height - 50 && occupiedBoxes.every((other) => areDisjoint(box, other));
  return candidates.find(isAvailable) ?? candidates[0];
}

// `dataPoints` are { name, x, y, low, high }. `efficiencyKey` is "speed" or "cost". The best quality is on top.
function createTradeOffChart(dataPoints, efficiencyKey, yTitle, isLowerBetter) {
  const xUnit = EFFICIENCY_UNITS[efficiencyKey];
  const width = Math.max(300, Math.min(860, getById("tracks").clientWidth - 44));
  const height = 220 + (width < 560 ? 26 : 16) * dataPoints.length;
  const xAxis = createLogAxis(dataPoints.map((point) => point.x), xUnit);
  const yAxis = createLinearAxis(dataPoints.flatMap((point) => [point.low, point.high]), yTitle, isLowerBetter);
  const { svg, scaleX, scaleY } = createChart({ width, height, xAxis, yAxis, label: `${yTitle} against ${xUnit}` });
  const points = dataPoints.map((point) => ({ ...point, cx: scaleX(point.x), cy: scaleY(point.y) }));

  const frontier = findParetoFrontier(points, efficiencyKey).map(({ cx, cy }) => `${cx},${cy}`);
  svg.append(createElement("polyline", { points: frontier.join(" "), class: "frontier" }));
  for (const { cx, low, high } of points) {
    svg.append(createElement("line", { x1: cx, x2: cx, y1: scaleY(low), y2: scaleY(high), class: "whisker" }));
  }

  textMeasurementContext.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  const maxLabelLength = Math.floor((width - 60) / 7);
  const occupiedBoxes = points.map(({ cx, cy }) => ({ left: cx - 6, right: cx + 6, y: cy }));
  for (const point of points) {
    const { name, x, y, low, high, cx, cy } = point;
    const label = name.length > maxLabelLength ? `…${name.slice(1 - maxLabelLength)}` : name;
    const labelWidth = textMeasurementContext.measureText(label).width + 2;
    const labelBox = findLabelBox(point, labelWidth, occupiedBoxes, { width, height });
    occupiedBoxes.push(labelBox);
    const tooltip = `${name}: ${y.toFixed(3)} (${formatInterval(low, high)}), ${formatCompact(x)} ${xUnit}`;
    const nearestLabelX = Math.max(labelBox.left, Math.min(cx, labelBox.right));
    svg.append(
      createElement("line", { x1: cx, y1: cy, x2: nearestLabelX, y2: labelBox.y, class: "leader" }),
      createElement("circle", { cx, cy, r: 5, tabindex: 0, role: "img", "data-tip": tooltip, "aria-label": tooltip }),
      createElement("text", { x: labelBox.left, y: labelBox.y + 4, class: "name" }, label),
    );
  }
  return svg;
}

// `curve` has precision, recall and F1 in per cent for each of `DATA.thresholds`, flattened.
function createThresholdChart(curve) {
  const createAxis = (title) => ({ domain: [0, 1], ticks: UNIT_INTERVAL_TICKS, title });
  const { svg, scaleX, scaleY } = createChart({
    width: 380,
    height: 230,
    xAxis: createAxis("threshold"),
    yAxis: createAxis("strict score"),
    label: "Precision, recall and F1 by threshold",
  });
  const metricNames = ["precision", "recall", "F1"];
  const rows = splitIntoChunks(curve, metricNames.length);
  metricNames.forEach((name, column) => {
    const points = rows.map((row, index) => `${scaleX(DATA.thresholds[index])},${scaleY(row[column] / 100)}`);
    svg.append(createElement("polyline", { points: points.join(" "), class: name }));
  });
  const legend = metricNames.map((name) => createElement("span", { class: `key ${name}` }, name));
  return [svg, createHint(legend)];
}

// The panel that a heatmap cell opens: one model on one dataset, or two side by side.

// With more columns than this, the confusion matrix becomes a list of at most this many rows.
const MAX_MATRIX_COLUMNS = 25;
// The first kinds are listed even if their count is 0.
const ALWAYS_LISTED_KIND_COUNT = 6;

function createMetricCells([precision, recall, f1, low, high]) {
  const f1Element = createElement("span", { class: isWideInterval(low, high) ? "wide" : null }, f1.toFixed(3));
  return [precision.toFixed(3), recall.toFixed(3), f1Element, formatInterval(low, high)];
}

function createMaskingTable(title, cell) {
  const rows = ["leaked", "overmasked"].map((name) => {
    const [share, low, high] = cell[name].map(formatPercent);
    return [name, share, `${low} to ${high}`];
  });
  return createTable(`${title}: masking`, ["Characters", "Share", "95% interval"], rows);
}

function createScoreSections(title, cell) {
  const metricHeaders = ["Precision", "Recall", "F1", "95% interval"];
  const schemeRows = Object.entries(cell.schemes).map(([scheme, metrics]) => {
    const attributes = { scope: "row", "data-plain": encodeExportColumns(scheme) };
    const rowHeader = createElement("th", attributes, scheme, createSmallText(MEASURE_DESCRIPTIONS[scheme]));
    return [rowHeader, ...createMetricCells(metrics)];
  });
  const labelRows = getLabelRows(cell).map(({ name, goldCount, metrics }) =>
    goldCount ? [name, formatInteger(goldCount), ...createMetricCells(metrics)] : [name, "no gold", ...EMPTY_METRIC_CELLS],
  );
  return [
    cell.leaked && createSection("Masking", createMaskingTable(title, cell)),
    createSection("Schemes", createTable(`${title}: schemes`, ["Scheme", ...metricHeaders], schemeRows)),
    createSection("Labels (strict)", createTable(`${title}: labels`, ["Label", "Gold", ...metricHeaders], labelRows)),
  ];
}

// Return a link that shows the documents that match `filters`, or only `text` unless `hasDocuments`.
function createDocumentLink(hasDocuments, filters, text) {
  if (!hasDocuments) return text;
  return createButton({ class: "link", onclick: () => showDocuments({ ...EMPTY_PANEL_FILTERS, ...filters }) }, text);
}

function createKindChart({ cell, mistakes }) {
  const maxCount = Math.max(1, ...cell.kinds);
  const rows = KINDS.map(({ name, description }, index) => {
    const count = cell.kinds[index];
    if (!count && index >= ALWAYS_LISTED_KIND_COUNT) return null;
    const link = createDocumentLink(mistakes && count, { kind: name }, name);
    return [
      createElement("span", {}, link, createSmallText(description)),
      createElement("span", {}, formatInteger(count)),
      createElement("i", { class: name === "correct" ? "right" : "wrong", "--size": `${(100 * count) / maxCount}%` }),
    ];
  });
  return createElement("div", { class: "breakdown" }, rows);
}

function createConfusionTable(title, { cell, mistakes }) {
  const entries = splitIntoChunks(cell.confusion, 3).map(([goldId, predictedId, count]) => ({
    gold: DATA.strings[goldId],
    predicted: DATA.strings[predictedId],
    count,
  }));
  const createCountLink = ({ gold, predicted, count }) =>
    createDocumentLink(mistakes, { gold, predicted }, formatInteger(count));
  const orderedLabels = removeDuplicates([
    ...getLabelRows(cell).map(({ name }) => name),
    ...entries.map(({ predicted }) => predicted),
  ]);
  const getAxisLabels = (axis) => {
    const usedLabels = new Set(entries.map((entry) => entry[axis]));
    return [...orderedLabels.filter((label) => usedLabels.has(label) && label !== DATA.nothing), DATA.nothing];
  };
  const goldLabels = getAxisLabels("gold");
  const predictedLabels = getAxisLabels("predicted");
  const tableTitle = `${title}: confusions`;
  let hintText = "Each gold span against the prediction that overlaps it.";
  if (mistakes) hintText += " Select a count for its documents.";

  if (predictedLabels.length > MAX_MATRIX_COLUMNS) {
    const rows = entries
      .filter(({ gold, predicted }) => gold !== predicted)
      .sort((a, b) => b.count - a.count)
      .slice(0, MAX_MATRIX_COLUMNS)
      .map((entry) => [entry.gold, entry.predicted, createCountLink(entry)]);
    return [createHint(hintText), createTable(tableTitle, ["Gold", "Predicted", "Spans"], rows)];
  }
  const createCountCell = (gold, predicted) => {
    const entry = entries.find((candidate) => candidate.gold === gold && candidate.predicted === predicted);
    if (!entry) return createElement("td", { class: "empty" }, "0");
    return createElement("td", { class: gold === predicted ? "diagonal" : null }, createCountLink(entry));
  };
  const rows = goldLabels.map((gold) => [gold, ...predictedLabels.map((predicted) => createCountCell(gold, predicted))]);
  return [createHint(hintText), createTable(tableTitle, ["Gold \\ predicted", ...predictedLabels], rows)];
}

function createModelDetails(title, result) {
  const { cell } = result;
  const notes = cell.notes.map((stringId) => DATA.strings[stringId]);
  if (cell.obstacle) notes.unshift(`Not ranked: ${cell.obstacle}.`);
  const thresholdChart = cell.curve ? createThresholdChart(cell.curve) : createHint("Its spans carry no scores.");
  return [
    createHintList(notes),
    createScoreSections(title, cell),
    createElement(
      "div",
      { class: "pair" },
      createSection("What became of the spans", createKindChart(result)),
      createSection("Threshold curve", thresholdChart),
    ),
    createSection("Confusion matrix", createConfusionTable(title, result)),
  ];
}

function createProvenanceList(cell) {
  const fields = splitIntoChunks(cell.provenance, 2).map(([nameId, valueId]) => [
    createElement("dt", {}, DATA.strings[nameId]),
    createElement("dd", {}, DATA.strings[valueId]),
  ]);
  return createElement("dl", { class: "facts" }, fields);
}

function createPanelControls({ track, models, results: [result, otherResult] }) {
  const toNameOptions = (objects) => toOptions(objects.map(({ name }) => name));
  const createControl = (key, label, options, value) =>
    createSelect({
      id: `panel-${key}`,
      label,
      options,
      value,
      onChange: (newValue) => updateState({ ...EMPTY_PANEL_FILTERS, [key]: newValue }),
    });
  const datasets = track.datasets.filter((_, index) => hasResult(result.model.cells[index]));
  const otherModels = models.filter((model) => model !== result.model);
  const otherOptions = [["", "no other"], ...toNameOptions(otherModels)];
  return createElement(
    "div",
    { class: "filters" },
    createControl("model", "Model", toNameOptions(models), state.model),
    otherModels.length > 0 && createControl("other", "against", otherOptions, otherResult?.model.name ?? ""),
    datasets.length > 1 && createControl("dataset", "on", toNameOptions(datasets), state.dataset),
  );
}

function renderPanel() {
  const dialog = getById("details");
  const selection = getPanelSelection();
  if (!selection) {
    if (dialog.open) dialog.close();
    return;
  }
  const { dataset, results } = selection;
  const isComparison = results.length > 1;
  const title = `${results.map((result) => result.model.name).join(" against ")} on ${dataset.name}`;
  const body = getById("details-body");
  getById("details-title").textContent = title;
  replaceContent(
    body,
    createPanelControls(selection),
    isComparison
      ? createSection("Difference by label", createDifferenceTable(selection))
      : createModelDetails(title, results[0]),
    createElement("section", { id: "documents" }, createElement("h3", {}, "Documents"), createDocumentBrowser(selection)),
    !isComparison && createSection("Provenance", createProvenanceList(results[0].cell)),
  );
  if (dialog.open) return;
  getById("tip").hidden = true;
  dialog.showModal();
  body.scrollTop = 0;
  body.focus({ preventScroll: true });
}

function addPanelListeners() {
  const dialog = getById("details");
  const closePanel = () => updateState(CLOSED_PANEL_STATE);
  // Dragging a text selection out of the panel also ends in a click on the backdrop, which must not close it.
  let pointerDownTarget = null;
  dialog.addEventListener("pointerdown", (event) => {
    pointerDownTarget = event.target;
  });
  dialog.addEventListener("click", (event) => {
    if (event.target === dialog && pointerDownTarget === dialog) closePanel();
  });
  dialog.addEventListener("close", () => {
    if (!dialog.open && getPanelSelection()) closePanel();
  });
  getById("close").addEventListener("click", closePanel);
}

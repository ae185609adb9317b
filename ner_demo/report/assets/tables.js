// A track's table: mean ranks on the left, and a heatmap on the right.

// The [row, column] step of each arrow key.
const ARROW_KEY_STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// Return the [value, low, high] of `measure` in `cell`, or undefined if it has no result.
function getEstimate(cell, measure) {
  if (!hasResult(cell)) return undefined;
  return cell.schemes[measure]?.slice(2) ?? cell[measure];
}

// Return the model's { rank, interval, groups, families }, or undefined if it is unranked.
const getRankingEntry = (track, model) => model.standing[getMeasure(track)];

// Return those of "speed" and "cost" that some model of `track` has.
const getEfficiencyKeys = (track) =>
  Object.keys(EFFICIENCY_UNITS).filter((key) => track.models.some((model) => model[key]));

function getMeasureName(track) {
  const measure = getMeasure(track);
  if (measure === "leaked") return "leaked share";
  return measure in MEASURE_DESCRIPTIONS ? `${measure} F1` : measure;
}

const getRankingName = (track) =>
  getMeasure(track) === "leaked" ? "leaked and overmasked share" : getMeasureName(track);

function createHeatmapCell(track, model, datasetIndex) {
  const cell = model.cells[datasetIndex];
  const dataset = track.datasets[datasetIndex];
  const measure = getMeasure(track);
  const isLeakage = measure === "leaked";
  if (!hasResult(cell)) {
    const status = cell ? "failed" : "not run";
    const exportColumns = isLeakage ? encodeExportColumns(status, "") : null;
    return createElement("td", { class: "empty", "data-plain": exportColumns }, status);
  }

  const [value, low, high] = getEstimate(cell, measure);
  const formatValue = isLeakage ? formatPercent : (number) => number.toFixed(3);
  let valueText = formatValue(value);
  if (cell.deviations) valueText += ` ± ${formatValue(cell.deviations[measure])}`;
  const exclusionReason = cell.obstacle;
  let cellText = exclusionReason ? `(${valueText})` : valueText;
  if (cell.trained) cellText += "†";
  const labelCoverage = !isLeakage && cell.lacking;
  const overmaskedText = isLeakage && formatPercent(cell.overmasked[0]);

  let metricName = cell.schemes[measure] ? "F1" : measure;
  if (isLeakage) metricName = "Leaked";
  const tooltipLines = [
    `${model.name} on ${dataset.name}`,
    `${metricName} ${valueText}, 95% interval ${formatValue(low)} to ${formatValue(high)}`,
    labelCoverage && `It ${labelCoverage}, and misses the others`,
    exclusionReason && `Not ranked: ${exclusionReason}`,
    cell.trained && "Declared to have trained on this dataset",
  ];
  const tooltip = tooltipLines.filter(Boolean).join("\n");

  const button = createButton(
    {
      id: `cell-${DATA.tracks.indexOf(track)}-${track.models.indexOf(model)}-${datasetIndex}`,
      tabindex: -1,
      "data-tip": tooltip,
      "aria-label": tooltip,
      onclick: () => openPanel(track, dataset, model),
    },
    createElement("span", { class: isWideInterval(low, high) ? "wide" : null }, cellText),
    isLeakage && createSmallText(`${overmaskedText} overmasked`),
    labelCoverage && createSmallText(labelCoverage),
  );
  const colorStep = Math.min(9, Math.floor(10 * (isLeakage ? 1 - value : value)));
  const className = exclusionReason ? "heat aside" : `heat step${colorStep}`;
  const exportColumns = isLeakage ? encodeExportColumns(cellText, overmaskedText) : encodeExportColumns(cellText);
  return createElement("td", { class: className, "data-plain": exportColumns }, button);
}

function createRankCell(entry, maxRank) {
  if (!entry) {
    return createElement("td", { class: "empty", "data-plain": encodeExportColumns("not ranked", "") }, "not ranked");
  }
  const [low, high] = entry.interval;
  const getBarOffset = (rank) => `${(100 * (rank - 1)) / Math.max(1, maxRank - 1)}%`;
  return createElement(
    "td",
    { class: "rank", "data-plain": encodeExportColumns(entry.rank.toFixed(2), formatInterval(low, high, 2)) },
    createElement("strong", {}, entry.rank.toFixed(2)),
    createSmallText(formatInterval(low, high, 1)),
    createElement("span", {
      class: "bar",
      "--low": getBarOffset(low),
      "--high": getBarOffset(high),
      "--at": getBarOffset(entry.rank),
    }),
  );
}

function createModelCell(model) {
  const subtitle = model.runs > 1 ? formatCount(model.runs, "run") : model.checkpoint || model.adapter;
  const attributes = { scope: "row", "data-plain": encodeExportColumns(model.name, subtitle) };
  return createElement("th", attributes, model.name, createSmallText(subtitle));
}

function defineDatasetColumn(track, datasetIndex) {
  const measure = getMeasure(track);
  const { name, language, ranked: isRanked } = track.datasets[datasetIndex];
  const [, title, split] = name.match(/^(.*?)(?::([\w-]+))?$/s);
  return {
    id: `on ${name}`,
    title,
    subtitle: [language, split, !isRanked && "not counted"].filter(Boolean).join(" · "),
    exportHeaders: measure === "leaked" ? [`${name} leaked`, `${name} overmasked`] : [name],
    isDescending: measure !== "leaked",
    getSortKey: (model) => getEstimate(model.cells[datasetIndex], measure)?.[0],
    createCell: (model) => createHeatmapCell(track, model, datasetIndex),
  };
}

function defineEfficiencyColumn(key) {
  const isSpeed = key === "speed";
  const title = isSpeed ? "Speed" : "Cost";
  return {
    title,
    subtitle: isSpeed ? "docs/s" : "$ for 1,000",
    exportHeaders: [`${title} (${EFFICIENCY_UNITS[key]})`],
    isDescending: isSpeed,
    getSortKey: (model) => model[key] ?? undefined,
    createCell: (model) => {
      const text = model[key] ? formatCompact(model[key]) : "–";
      return createElement("td", { "data-plain": encodeExportColumns(model[key]) }, text);
    },
  };
}

// Return the table's columns. A column's `id` and `exportHeaders` default to its `title`.
function defineColumns(track, datasetIndices) {
  const rankedCount = track.models.filter((model) => !model.unranked).length;
  const formatGroups = (model) => getRankingEntry(track, model)?.groups.join(" ");
  const columns = [
    {
      title: "Model",
      exportHeaders: ["Model", "Checkpoint"],
      getSortKey: (model) => model.name.toLowerCase(),
      createCell: createModelCell,
    },
    {
      title: "Mean rank",
      exportHeaders: ["Mean rank", "95% interval"],
      getSortKey: (model) => getRankingEntry(track, model)?.rank,
      createCell: (model) => createRankCell(getRankingEntry(track, model), rankedCount),
    },
    {
      title: "Group",
      getSortKey: formatGroups,
      createCell: (model) => createElement("td", {}, formatGroups(model)),
    },
    ...datasetIndices.map((index) => defineDatasetColumn(track, index)),
    ...getEfficiencyKeys(track).map(defineEfficiencyColumn),
  ];
  return columns.map((column) => ({ id: column.title, exportHeaders: [column.title], ...column }));
}

function createFamilyTable(track, models) {
  const getEntry = (model) => getRankingEntry(track, model);
  const rankedModels = models.filter(getEntry).sort((a, b) => getEntry(a).rank - getEntry(b).rank);
  const families = rankedModels.length ? Object.keys(getEntry(rankedModels[0]).families) : [];
  if (!families.length) return null;
  const familyHeaders = families.map((family) => (family === "English" ? "English (not counted)" : family));
  const rows = rankedModels.map((model) => {
    const ranks = families.map((family) => getEntry(model).families[family].toFixed(2));
    return [model.name, ...ranks];
  });
  return createTable(`${track.name}: mean rank by family`, ["Mean rank by family", ...familyHeaders], rows);
}

// Return `models` sorted by `column`. Models without a sort key come last in either direction.
function sortModels(models, column, isDescending) {
  return [...models].sort((modelA, modelB) => {
    const keyA = column.getSortKey(modelA);
    const keyB = column.getSortKey(modelB);
    if (keyA === keyB) return 0;
    if (keyA === undefined) return 1;
    if (keyB === undefined) return -1;
    const ascendingOrder = keyA < keyB ? -1 : 1;
    return isDescending ? -ascendingOrder : ascendingOrder;
  });
}

function createTrackTable(track, models, datasetIndices) {
  const columns = defineColumns(track, datasetIndices);
  // The sort state is a column's `id`, prefixed with "-" to reverse that column's default direction.
  const sortStateKey = `sort:${track.name}`;
  const [, minusSign, columnId] = (state[sortStateKey] ?? "").match(/^(-?)(.*)$/s);
  const requestedColumn = columns.find((column) => column.id === columnId);
  const sortColumn = requestedColumn ?? columns[1];
  const isReversed = Boolean(requestedColumn && minusSign);
  const isDescending = Boolean(sortColumn.isDescending) !== isReversed;
  const sortDirection = isDescending ? "descending" : "ascending";

  const createHeaderCell = (column, columnIndex) => {
    const isSortColumn = column === sortColumn;
    const nextSortState = isSortColumn && !isReversed ? `-${column.id}` : column.id;
    const button = createButton(
      {
        id: `sort-${DATA.tracks.indexOf(track)}-${columnIndex}`,
        onclick: () => updateState({ [sortStateKey]: nextSortState }),
      },
      createElement("span", {}, column.title),
      createSmallText(column.subtitle),
    );
    const attributes = {
      scope: "col",
      "aria-sort": isSortColumn ? sortDirection : null,
      "data-plain": encodeExportColumns(...column.exportHeaders),
    };
    return createElement("th", attributes, button);
  };
  const createRow = (model) => createElement("tr", {}, columns.map((column) => column.createCell(model)));

  const head = createElement("thead", {}, createElement("tr", {}, columns.map(createHeaderCell)));
  const rows = sortModels(models, sortColumn, isDescending).map(createRow);
  const body = createElement("tbody", { onkeydown: moveHeatmapFocus }, rows);
  body.querySelector("button")?.setAttribute("tabindex", 0);
  const table = createElement("table", { class: "board" }, head, body);
  return wrapTable(table, `${track.name}: ${getMeasureName(track)}`);
}

// The heatmap is one tab stop. The arrow keys move the focus within it, skipping cells without a button.
function moveHeatmapFocus(event) {
  if (!(event.key in ARROW_KEY_STEPS)) return;
  const [rowStep, columnStep] = ARROW_KEY_STEPS[event.key];
  event.preventDefault();
  let cell = event.target.closest("td");
  do {
    const row = event.currentTarget.rows[cell.parentNode.sectionRowIndex + rowStep];
    cell = row?.cells[cell.cellIndex + columnStep];
  } while (cell && !cell.querySelector("button"));
  if (!cell) return;
  const button = cell.querySelector("button");
  event.target.tabIndex = -1;
  button.tabIndex = 0;
  button.focus();
}

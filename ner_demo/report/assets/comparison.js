// The paired difference of two models on one dataset. The verdict and the margins come from `DATA`.

const EMPTY_METRIC_CELLS = ["–", "–", "–", "–"];

// Return the labels of `cell` by descending gold count. `metrics` is [precision, recall, F1, low, high].
function getLabelRows(cell) {
  return cell.labels
    .map(([stringId, goldCount, ...metrics]) => ({ name: DATA.strings[stringId], goldCount, metrics, f1: metrics[2] }))
    .sort((a, b) => b.goldCount - a.goldCount);
}

function describeVerdict(track, nameA, nameB) {
  const verdicts = track.verdicts[getMeasure(track)];
  const [row, column] = [nameA, nameB].map((name) => verdicts?.models.indexOf(name) ?? -1);
  if (row < 0 || column < 0) return `${row < 0 ? nameA : nameB} is not ranked, so this pair wasn't tested.`;
  if (verdicts.insufficientData) return verdicts.insufficientData;
  const datasetCount = track.datasets.filter((dataset) => dataset.ranked).length;
  const scope = datasetCount > 1 ? ` over the track's ${datasetCount} datasets` : "";
  return `By ${getRankingName(track)}${scope}, ${nameA} ${DATA.relations[verdicts.matrix[row][column]]} ${nameB}.`;
}

// Return the index of two names among the pairs (0, 1), (0, 2), ..., (1, 2), ... of `names`, or null if one is absent.
function findPairIndex(names, nameA, nameB) {
  const [low, high] = [names.indexOf(nameA), names.indexOf(nameB)].sort((a, b) => a - b);
  if (low < 0) return null;
  return (low * (2 * names.length - low - 1)) / 2 + high - low - 1;
}

function createDifferenceTable({ track, dataset, results: [resultA, resultB] }) {
  const nameA = resultA.model.name;
  const nameB = resultB.model.name;
  // `margins` has a row for all labels, and then one for each of `labels`. A row has each pair's margin in thousandths.
  const { models = [], labels = [], margins = [] } = dataset.pairs ?? {};
  const pairIndex = findPairIndex(models, nameA, nameB);

  const describeInterval = (difference, marginRow) => {
    if (pairIndex === null) return "not comparable";
    const margin = marginRow?.[pairIndex];
    if (margin === undefined) return "too little data";
    return formatInterval(difference - margin / 1000, difference + margin / 1000);
  };
  const createRow = (name, goldCount, f1A, f1B, marginRow) => {
    if (!goldCount) return [name, ...EMPTY_METRIC_CELLS, "no gold"];
    const difference = f1A - f1B;
    return [
      name,
      createElement("td", { class: "difference" }, `${difference > 0 ? "+" : ""}${difference.toFixed(3)}`),
      describeInterval(difference, marginRow),
      f1A.toFixed(3),
      f1B.toFixed(3),
      formatInteger(goldCount),
    ];
  };

  const labelRowsA = getLabelRows(resultA.cell);
  const f1ByLabelB = new Map(getLabelRows(resultB.cell).map(({ name, f1 }) => [name, f1]));
  const totalGoldCount = labelRowsA.reduce((sum, { goldCount }) => sum + goldCount, 0);
  const [strictF1A, strictF1B] = [resultA, resultB].map(({ cell }) => getEstimate(cell, "strict")[0]);
  const rows = [createRow("All labels", totalGoldCount, strictF1A, strictF1B, margins[0])];
  for (const { name, goldCount, f1 } of labelRowsA) {
    const marginRow = labels.includes(name) ? margins[1 + labels.indexOf(name)] : undefined;
    rows.push(createRow(name, goldCount, f1, f1ByLabelB.get(name) ?? 0, marginRow));
  }
  const header = ["Strict F1", "Difference", "95% interval", nameA, nameB, "Gold"];
  return [
    createElement("p", { class: "verdict" }, describeVerdict(track, nameA, nameB)),
    createTable(`${nameA} against ${nameB} on ${dataset.name}`, header, rows),
    createHint("These approximate intervals aren't corrected for the number of labels or models, so they are not verdicts."),
  ];
}

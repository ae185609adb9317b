// One track's section: its summary, its table, its plot and its breakdown tables.

// Return the plot's point for `model`, or null if it lacks a coordinate.
// The y value is the measure on the dataset at `datasetIndex`, or the mean rank if that is undefined.
function getPlotPoint(track, model, datasetIndex, efficiencyKey) {
  let estimate;
  let x;
  if (datasetIndex === undefined) {
    const entry = getRankingEntry(track, model);
    estimate = entry && [entry.rank, ...entry.interval];
    x = model[efficiencyKey];
  } else {
    const cell = model.cells[datasetIndex];
    estimate = cell?.obstacle ? undefined : getEstimate(cell, getMeasure(track));
    x = cell?.[efficiencyKey];
  }
  if (!estimate || !x) return null;
  const [y, low, high] = estimate;
  return { name: model.name, x, y, low, high };
}

function createPlot(track, models, datasetIndices) {
  const efficiencyKeys = getEfficiencyKeys(track);
  if (!efficiencyKeys.length) return null;
  const xStateKey = `x:${track.name}`;
  const yStateKey = `y:${track.name}`;
  const efficiencyKey = efficiencyKeys.includes(state[xStateKey]) ? state[xStateKey] : efficiencyKeys[0];
  // With a single dataset, its metric is more informative than a rank.
  const hasSingleDataset = track.datasets.length === 1;
  const datasetIndex = hasSingleDataset
    ? 0
    : datasetIndices.find((index) => track.datasets[index].name === state[yStateKey]);
  const plotsRank = datasetIndex === undefined;

  const idPrefix = `plot-${DATA.tracks.indexOf(track)}`;
  const datasetNames = datasetIndices.map((index) => track.datasets[index].name);
  const yOptions = datasetNames.map((name) => [name, `${getMeasureName(track)} on ${name}`]);
  if (!hasSingleDataset) yOptions.unshift(["", "mean rank"]);
  const caption = createElement(
    "figcaption",
    {},
    createSelect({
      id: `${idPrefix}-y`,
      label: "Plot",
      options: yOptions,
      value: plotsRank ? "" : track.datasets[datasetIndex].name,
      onChange: (value) => updateState({ [yStateKey]: value }),
    }),
    createSelect({
      id: `${idPrefix}-x`,
      label: "against",
      options: toOptions(efficiencyKeys),
      value: efficiencyKey,
      onChange: (value) => updateState({ [xStateKey]: value }),
    }),
  );

  const points = models.map((model) => getPlotPoint(track, model, datasetIndex, efficiencyKey)).filter(Boolean);
  if (!points.length) return createElement("figure", {}, caption, createHint("No model has both."));
  const isLowerBetter = plotsRank || getMeasure(track) === "leaked";
  let yTitle = plotsRank ? "mean rank" : getMeasureName(track);
  if (isLowerBetter) yTitle += " (best on top)";
  return createElement(
    "figure",
    {},
    caption,
    createTradeOffChart(points, efficiencyKey, yTitle, isLowerBetter),
    createHint("The dashed line joins the models that no other beats on both axes."),
  );
}

// Return a button that compares the two best models on the first dataset with two results, or null.
function createCompareButton(track, models, datasetIndices) {
  const getRank = (model) => getRankingEntry(track, model)?.rank ?? Infinity;
  // For two unranked models, the difference is NaN.
  const compareRanks = (a, b) => getRank(a) - getRank(b) || 0;
  const getModelsWithResult = (index) => models.filter((model) => hasResult(model.cells[index])).sort(compareRanks);
  const datasetIndex = datasetIndices.find((index) => getModelsWithResult(index).length > 1);
  if (datasetIndex === undefined) return null;
  const attributes = {
    id: `compare-${DATA.tracks.indexOf(track)}`,
    class: "chip",
    onclick: () => openPanel(track, track.datasets[datasetIndex], ...getModelsWithResult(datasetIndex)),
  };
  return createButton(attributes, "Compare two models");
}

// Return the slice and robustness tables of `dataset`, with only the rows of `models`.
function createBreakdownSections(dataset, models) {
  return dataset.tables.map(({ title, header, rows, notes }) => {
    const visibleRows = rows.filter(([, modelName]) => findByName(models, modelName));
    if (!visibleRows.length) return null;
    const sectionTitle = `${title} on ${dataset.name}`;
    return createSection(sectionTitle, createTable(sectionTitle, header, visibleRows), createHintList(notes));
  });
}

function createTableLegend(models, datasetIndices) {
  const cells = models.flatMap((model) => datasetIndices.map((index) => model.cells[index]));
  const hasSingleRun = models.some((model) => model.runs === 1);
  return createHint(
    "Select a cell for its mistakes. Models that share a letter can't be told apart. ",
    createElement("span", { class: "wide" }, "Dotted"),
    `: the interval is wider than ${DATA.wide}.`,
    cells.some((cell) => cell?.trained) && " †: trained on that dataset.",
    hasSingleRun && " A verdict on single runs speaks only of those: another training seed may differ.",
    cells.some((cell) => cell?.deviations) && " ±: the standard deviation between runs.",
  );
}

// Return the section of `track`, or null if the filters hide all its models or all its datasets.
function createTrackSection(track) {
  // An empty filter matches everything.
  const matchesValue = (filterValue, value) => !filterValue || filterValue === value;
  const matchesList = (filterValues, value) => !filterValues.length || filterValues.includes(value);
  const models = track.models.filter(
    ({ adapter, name }) => matchesValue(state.adapter, adapter) && matchesList(state.models, name),
  );
  const datasetIndices = [...track.datasets.keys()].filter((index) => {
    const { language, name } = track.datasets[index];
    return matchesValue(state.language, language) && matchesList(state.datasets, name);
  });
  if (!models.length || !datasetIndices.length) return null;
  const rankedDatasetCount = track.datasets.filter((dataset) => dataset.ranked).length;
  const isFiltered = models.length < track.models.length || datasetIndices.length < track.datasets.length;
  const unrankedModels = models.filter((model) => model.unranked);
  return createElement(
    "section",
    {},
    createElement("header", {}, createElement("h2", {}, track.name), createCompareButton(track, models, datasetIndices)),
    createElement("p", { class: "answer" }, track.answers[getMeasure(track)]),
    createHint(
      `Ranked by ${getRankingName(track)} on ${formatCount(rankedDatasetCount, "dataset")}.`,
      isFiltered && " Filters hide rows and columns; the ranks stay the whole track's.",
    ),
    createTrackTable(track, models, datasetIndices),
    createTableLegend(models, datasetIndices),
    createHintList(unrankedModels.map((model) => `${model.name} is not ranked: ${model.unranked}.`)),
    createFamilyTable(track, models),
    createPlot(track, models, datasetIndices),
    datasetIndices.map((index) => createBreakdownSections(track.datasets[index], models)),
  );
}

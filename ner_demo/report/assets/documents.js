// The document browser, for one model or for two side by side.

const PAGE_SIZE = 10;
const KINDS_WITHOUT_GOLD = ["spurious", "surplus", "unplaceable"];

const isSameSpan = (a, b) => a && b && a.start === b.start && a.end === b.end && a.label === b.label;
const isMistake = (outcome) => outcome.kind !== "correct";

// Return the { kind, gold, predicted } of each span of one document.
// `DocumentEncoder._encode_mistakes` in documents.py defines the format of `mistakeRows`.
function decodeOutcomes(examples, documentIndex, mistakeRows) {
  const createSpan = (start, end, labelId) => ({ start, end, label: examples.labels[labelId] });
  const [, , goldTriples] = examples.texts[documentIndex];
  const goldSpans = splitIntoChunks(goldTriples, 3).map((triple) => createSpan(...triple));
  const row = mistakeRows[documentIndex];
  const mistakes = [];
  let cursor = 0;
  while (cursor < row.length) {
    const kind = KINDS[row[cursor++]].name;
    const gold = KINDS_WITHOUT_GOLD.includes(kind) ? null : goldSpans[row[cursor++]];
    let predicted = null;
    if (kind !== "missed") {
      const labelId = row[cursor++];
      const [start, end] = kind === "wrong type" ? [gold.start, gold.end] : [row[cursor++], row[cursor++]];
      predicted = createSpan(start, end, labelId);
    }
    mistakes.push({ kind, gold, predicted });
  }
  const unmatchedGold = new Set(mistakes.map((mistake) => mistake.gold));
  const matchedGold = goldSpans.filter((span) => !unmatchedGold.has(span));
  return [...mistakes, ...matchedGold.map((span) => ({ kind: "correct", gold: span, predicted: span }))];
}

// Return the mistakes in `outcomes` that aren't in `otherOutcomes`.
function findExclusiveMistakes(outcomes, otherOutcomes) {
  const otherMistakes = otherOutcomes.filter(isMistake);
  return outcomes.filter(isMistake).filter((mistake) => {
    const spanKey = mistake.gold ? "gold" : "predicted";
    return !otherMistakes.some((other) => isSameSpan(mistake[spanKey], other[spanKey]));
  });
}

function matchesOutcomeFilters(outcome) {
  const goldLabel = outcome.gold?.label ?? DATA.nothing;
  const predictedLabel = outcome.predicted?.label ?? DATA.nothing;
  if (state.gold && (state.gold !== goldLabel || state.predicted !== predictedLabel)) return false;
  if (state.label && state.label !== goldLabel && state.label !== predictedLabel) return false;
  if (state.kind) return state.kind === "any" || state.kind === outcome.kind;
  return Boolean(state.gold) || isMistake(outcome);
}

// Return one document's outcomes for each of `results`, and those that match the filters.
// With two results, `changes` has the mistakes that the first model `fixed` and `broke`.
function analyzeDocument(examples, documentIndex, results) {
  const outcomesByModel = results.map((result) => decodeOutcomes(examples, documentIndex, result.mistakes));
  const [outcomes, otherOutcomes] = outcomesByModel;
  let changes = null;
  let candidates = outcomes;
  if (otherOutcomes) {
    changes = {
      fixed: findExclusiveMistakes(otherOutcomes, outcomes),
      broke: findExclusiveMistakes(outcomes, otherOutcomes),
    };
    candidates = changes[state.change] ?? [...changes.fixed, ...changes.broke];
  }
  return { documentIndex, outcomesByModel, changes, matchingOutcomes: candidates.filter(matchesOutcomeFilters) };
}

// Return the result of `analyzeDocument` for each document that matches the filters.
function findMatchingDocuments({ dataset: { examples }, results }) {
  const sliceIndices = examples.slices.find(([name]) => name === state.slice)?.[1];
  const query = state.text.toLowerCase();
  const matchesQuery = (documentIndex) => {
    const [id, text] = examples.texts[documentIndex];
    return !query || id.toLowerCase().includes(query) || text.toLowerCase().includes(query);
  };
  const includesAllDocuments = state.kind === "any" && results.length === 1 && !state.label && !state.gold;
  return (sliceIndices ?? [...examples.texts.keys()])
    .filter(matchesQuery)
    .map((documentIndex) => analyzeDocument(examples, documentIndex, results))
    .filter((match) => includesAllDocuments || match.matchingOutcomes.length);
}

function createDocumentView(selection, match, { showFullText = false } = {}) {
  const { dataset, results } = selection;
  const { documentIndex, outcomesByModel, changes, matchingOutcomes } = match;
  const [id, text] = dataset.examples.texts[documentIndex];
  const characters = [...text];
  const getSpans = (outcomes, spanKey) =>
    outcomes
      .filter((outcome) => outcome[spanKey])
      .map((outcome) => ({ ...outcome[spanKey], kind: outcome.kind, matchesFilters: matchingOutcomes.includes(outcome) }));
  const goldSpans = getSpans(outcomesByModel[0], "gold");
  const predictedSpansByModel = outcomesByModel.map((outcomes) => getSpans(outcomes, "predicted"));

  let bounds = [0, characters.length];
  if (!showFullText) {
    const starts = matchingOutcomes.map((outcome) => (outcome.gold ?? outcome.predicted).start);
    const focusOffset = starts.length ? Math.min(...starts, characters.length) : 0;
    bounds = findExcerptBounds(characters, [goldSpans, ...predictedSpansByModel].flat(), focusOffset);
  }
  const isExcerpt = bounds[1] - bounds[0] < characters.length;
  const expandView = () => view.replaceWith(createDocumentView(selection, match, { showFullText: true }));
  const heading = createHint(
    `Document ${id}`,
    changes && ` · ${results[0].model.name} fixed ${changes.fixed.length} and broke ${changes.broke.length}`,
    isExcerpt && [" · ", createButton({ class: "link", onclick: expandView }, "Show all of it")],
  );

  const createRow = (name, spans) =>
    createElement("div", {}, createElement("dt", {}, name), createMarkedText(characters, bounds, spans));
  const rows = createElement(
    "dl",
    { class: changes ? "sides" : null },
    createRow("Gold", changes ? goldSpans.map((span) => ({ ...span, kind: null })) : goldSpans),
    results.map((result, index) => createRow(changes ? result.model.name : "Predicted", predictedSpansByModel[index])),
  );
  const view = createElement("article", { class: "example" }, heading, rows);
  return view;
}

function createPager(pageNumber, pageCount) {
  const createPageButton = (targetPage, name) => {
    const attributes = {
      id: `page-${name}`,
      disabled: targetPage < 1 || targetPage > pageCount ? "" : null,
      onclick: () => showDocuments({ page: String(targetPage) }),
    };
    return createButton(attributes, name);
  };
  return createElement(
    "p",
    { class: "pager" },
    createPageButton(pageNumber - 1, "Previous"),
    `Page ${pageNumber} of ${pageCount}`,
    createPageButton(pageNumber + 1, "Next"),
  );
}

function createDocumentList(selection) {
  const matches = findMatchingDocuments(selection);
  const pageCount = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  const pageNumber = Math.min(pageCount, Math.max(1, Math.trunc(Number(state.page)) || 1));
  const pageMatches = matches.slice((pageNumber - 1) * PAGE_SIZE, pageNumber * PAGE_SIZE);
  const { texts, leftOut: omittedCount } = selection.dataset.examples;
  const countText = `${formatInteger(matches.length)} of ${formatCount(texts.length, "document")}.`;
  const hasSeveralRuns = selection.results.some((result) => result.model.runs > 1);
  return [
    createHint(
      createElement("strong", { id: "found" }, countText),
      hasSeveralRuns && " The predictions are those of each model's first run.",
      omittedCount > 0 && ` Another ${formatInteger(omittedCount)} were left out at random, to keep this page small.`,
    ),
    pageMatches.map((match) => createDocumentView(selection, match)),
    pageCount > 1 && createPager(pageNumber, pageCount),
  ];
}

function showDocuments(stateChanges) {
  updateState(stateChanges);
  getById("documents").scrollIntoView();
}

function createDocumentFilters({ dataset: { examples }, results }, onTextInput) {
  const isComparison = results.length > 1;
  const modelName = results[0].model.name;
  const clearedState = { page: "", gold: "", predicted: "" };
  const createFilter = (key, label, options) =>
    createSelect({
      id: `filter-${key}`,
      label,
      options,
      value: state[key],
      onChange: (value) => updateState({ [key]: value, ...clearedState }),
    });

  const changeOptions = [
    ["", "all differences"],
    ["fixed", `what ${modelName} fixed`],
    ["broke", `what ${modelName} broke`],
  ];
  const kindOptions = [["", "any mistake"]];
  if (!isComparison) kindOptions.push(["any", "all documents"]);
  for (const { name, description } of KINDS) {
    if (!isComparison || name !== "correct") kindOptions.push([name, `${name}: ${description}`]);
  }
  const sliceNames = examples.slices.map(([name]) => name);
  const textInput = createElement("input", { id: "filter-text", type: "search", value: state.text, oninput: onTextInput });
  const confusionText = `Gold ${state.gold}, predicted ${state.predicted} ✕`;
  return createElement(
    "div",
    { class: "filters" },
    isComparison && createFilter("change", "Show", changeOptions),
    createFilter("label", "Label", [["", "any"], ...toOptions([...examples.labels].sort())]),
    createFilter("kind", "Kind", kindOptions),
    sliceNames.length > 0 && createFilter("slice", "Slice", [["", "all"], ...toOptions(sliceNames)]),
    createElement("label", {}, "Text", textInput),
    state.gold && createButton({ class: "chip", onclick: () => updateState(clearedState) }, confusionText),
  );
}

function createDocumentBrowser(selection) {
  if (!selection.dataset.examples) return createHint("The texts are private, so this page doesn't hold them.");
  if (!selection.results.every((result) => result.mistakes)) {
    return createHint("This run was on other documents than most, so they aren't shown.");
  }
  const documentList = createElement("div", {}, createDocumentList(selection));
  // Typing renders only the list again, and a whole query is one history entry.
  const handleTextInput = (event) => {
    const hadQuery = Boolean(state.text);
    Object.assign(state, { text: event.target.value, page: "" });
    writeStateToUrl({ replaceHistoryEntry: hadQuery });
    replaceContent(documentList, createDocumentList(selection));
  };
  return [createDocumentFilters(selection, handleTextInput), documentList];
}

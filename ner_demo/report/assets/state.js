// The page's state. It is stored in the URL fragment, so every view can be reloaded and shared, and Back works.

const TABS = removeDuplicates(DATA.tracks.map((track) => track.tab));
const ARRAY_STATE_KEYS = ["models", "datasets"];
const EMPTY_PANEL_FILTERS = { label: "", kind: "", slice: "", text: "", gold: "", predicted: "", change: "", page: "" };
const CLOSED_PANEL_STATE = { track: "", dataset: "", model: "", other: "", ...EMPTY_PANEL_FILTERS };
const EMPTY_TRACK_FILTERS = { adapter: "", language: "", models: [], datasets: [] };

// Besides the keys above, it has `tab`, `scheme`, `sort:TRACK`, `x:TRACK` and `y:TRACK`.
const state = {};

function readStateFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const key of Object.keys(state)) delete state[key];
  Object.assign(state, CLOSED_PANEL_STATE, EMPTY_TRACK_FILTERS, Object.fromEntries(parameters));
  for (const key of ARRAY_STATE_KEYS) state[key] = parameters.getAll(key);
  if (!TABS.includes(state.tab)) state.tab = TABS[0];
}

function writeStateToUrl({ replaceHistoryEntry = false } = {}) {
  const parameters = new URLSearchParams();
  for (const [key, valueOrValues] of Object.entries(state)) {
    for (const value of [valueOrValues].flat()) {
      if (value) parameters.append(key, value);
    }
  }
  const hash = `#${parameters}`;
  try {
    if (hash !== location.hash) history[replaceHistoryEntry ? "replaceState" : "pushState"](null, "", hash);
  } catch {
    // A notebook's sandboxed frame has no URL.
  }
}

function updateState(changes) {
  Object.assign(state, changes);
  writeStateToUrl();
  renderPage();
}

const getMeasure = (track) => (track.measures.includes(state.scheme) ? state.scheme : track.usual);
const findByName = (objects, name) => objects?.find((object) => object.name === name);

// A cell is null if its model wasn't run on the dataset, and has no `schemes` if the run failed.
const hasResult = (cell) => Boolean(cell?.schemes);

function openPanel(track, dataset, model, otherModel) {
  updateState({
    ...CLOSED_PANEL_STATE,
    track: track.name,
    dataset: dataset.name,
    model: model.name,
    other: otherModel?.name ?? "",
  });
}

// Return the open panel's { track, dataset, models, results }, or null if `state` names no existing result.
// `models` have a result on the dataset. `results` has { model, cell, mistakes } for the one or two selected.
function getPanelSelection() {
  const track = findByName(DATA.tracks.filter(({ tab }) => tab === state.tab), state.track);
  const dataset = findByName(track?.datasets, state.dataset);
  if (!dataset) return null;
  const getResult = (model) => {
    const cell = model?.cells[track.datasets.indexOf(dataset)];
    return hasResult(cell) ? { model, cell, mistakes: dataset.mistakes[track.models.indexOf(model)] } : null;
  };
  const result = getResult(findByName(track.models, state.model));
  if (!result) return null;
  const otherResult = state.other === state.model ? null : getResult(findByName(track.models, state.other));
  const results = otherResult ? [result, otherResult] : [result];
  return { track, dataset, models: track.models.filter(getResult), results };
}

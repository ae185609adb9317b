// The page's controls, the function that renders it from `state`, and its start-up.

function createTabs() {
  // `index` may be one past either end, and then wraps around.
  const selectTab = (index) => {
    const tabIndex = (index + TABS.length) % TABS.length;
    if (TABS[tabIndex] !== state.tab) updateState({ tab: TABS[tabIndex], ...EMPTY_TRACK_FILTERS });
    getById(`tab-${tabIndex}`).focus();
  };
  return TABS.map((tab, index) => {
    const isSelected = tab === state.tab;
    const attributes = {
      role: "tab",
      "aria-selected": isSelected,
      "aria-controls": "tracks",
      tabindex: isSelected ? 0 : -1,
      id: `tab-${index}`,
      onclick: () => selectTab(index),
      onkeydown: (event) => {
        if (event.key === "ArrowLeft") selectTab(index - 1);
        else if (event.key === "ArrowRight") selectTab(index + 1);
      },
    };
    return createButton(attributes, tab);
  });
}

// Return a dropdown of checkboxes for the array `state[key]`. If none is checked, nothing is filtered out.
function createChecklist(key, title, names) {
  if (names.length < 2) return null;
  const createCheckbox = (name, index) => {
    const isChecked = state[key].includes(name);
    const toggleName = () => {
      const checkedNames = isChecked ? state[key].filter((other) => other !== name) : [...state[key], name];
      updateState({ [key]: checkedNames });
    };
    const attributes = { type: "checkbox", id: `${key}-${index}`, checked: isChecked ? "" : null, onchange: toggleName };
    return createElement("label", {}, createElement("input", attributes), name);
  };
  return createElement(
    "details",
    { id: key },
    createElement("summary", {}, `${title}: ${state[key].length || "all"}`),
    createElement("div", { class: "scroll" }, names.map(createCheckbox)),
  );
}

function createTrackFilter(key, label, values) {
  if (values.length < 2 && !state[key]) return null;
  return createSelect({
    id: key,
    label,
    options: [["", "All"], ...toOptions(values)],
    value: state[key],
    onChange: (value) => updateState({ [key]: value }),
  });
}

function createControls(tracks) {
  const models = tracks.flatMap((track) => track.models);
  const datasets = tracks.flatMap((track) => track.datasets);
  const getDistinctValues = (objects, key) => removeDuplicates(objects.map((object) => object[key])).filter(Boolean).sort();
  const selectedMeasure = getMeasure(tracks[0]);
  const measureButtons = removeDuplicates(tracks.flatMap((track) => track.measures)).map((measure) => {
    const attributes = {
      id: `scheme-${measure}`,
      "aria-pressed": measure === selectedMeasure,
      title: MEASURE_DESCRIPTIONS[measure],
      onclick: () => updateState({ scheme: measure }),
    };
    return createButton(attributes, measure);
  });
  const hasActiveFilter = Object.keys(EMPTY_TRACK_FILTERS).some((key) => state[key].length);
  return [
    createElement("div", { class: "switch", role: "group", "aria-label": "Measure" }, measureButtons),
    createChecklist("models", "Models", getDistinctValues(models, "name")),
    createChecklist("datasets", "Datasets", getDistinctValues(datasets, "name")),
    createTrackFilter("adapter", "Adapter", getDistinctValues(models, "adapter")),
    createTrackFilter("language", "Language", getDistinctValues(datasets, "language")),
    hasActiveFilter && createButton({ class: "link", onclick: () => updateState(EMPTY_TRACK_FILTERS) }, "Clear filters"),
    createHint(
      createElement("strong", {}, `${selectedMeasure}: `),
      MEASURE_DESCRIPTIONS[selectedMeasure] ?? "The figure that this run was ranked by.",
    ),
  ];
}

// The window width and the serialized non-panel state with which the tracks were last rendered.
let renderedWidth = null;
let renderedState = null;

function renderPage() {
  // The content behind the panel isn't rendered again when only the panel's state changes.
  const trackState = JSON.stringify(Object.entries(state).filter(([key]) => !(key in CLOSED_PANEL_STATE)).sort());
  if (innerWidth !== renderedWidth || trackState !== renderedState) {
    renderedWidth = innerWidth;
    renderedState = trackState;
    const tracks = DATA.tracks.filter((track) => track.tab === state.tab);
    const sections = tracks.map(createTrackSection).filter(Boolean);
    replaceContent(getById("tabs"), createTabs());
    replaceContent(getById("controls"), createControls(tracks));
    replaceContent(getById("tracks"), sections.length ? sections : "Nothing matches all these filters.");
  }
  renderPanel();
}

function renderFromUrl() {
  readStateFromUrl();
  renderPage();
}

function describeBoard() {
  const countNames = (objects) => removeDuplicates(objects.map(({ name }) => name)).length;
  const modelCount = countNames(DATA.tracks.flatMap((track) => track.models));
  const datasetCount = countNames(DATA.tracks.flatMap((track) => track.datasets));
  const counts = `${formatCount(modelCount, "model")} on ${formatCount(datasetCount, "dataset")}`;
  return `${counts}, ranked within each track. These scores can't be compared with those in papers.`;
}

function toggleTheme() {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

function closeOtherDropdowns(event) {
  for (const dropdown of document.querySelectorAll("details[open]")) dropdown.open = dropdown.contains(event.target);
}

getById("summary").textContent = describeBoard();
getById("protocol").textContent = DATA.protocol;
getById("theme").addEventListener("click", toggleTheme);
addPanelListeners();
document.addEventListener("click", closeOtherDropdowns);
addEventListener("popstate", renderFromUrl);
addEventListener("resize", () => {
  if (innerWidth !== renderedWidth) renderPage();
});
renderFromUrl();

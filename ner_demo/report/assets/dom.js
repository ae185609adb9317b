"use strict";
// DOM and formatting helpers. Strings only become text nodes, so no document or name is parsed as markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const SVG_TAGS = new Set(["svg", "g", "line", "circle", "polyline", "text"]);

// An attribute named "on..." is an event listener, and one named "--..." is a CSS variable.
// `children` are flattened, and falsy ones other than 0 are skipped.
function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const getById = (id) => document.getElementById(id);
const removeDuplicates = (values) => [...new Set(values)];
const splitIntoChunks = (values, size) =>
  Array.from({ length: values.length / size }, (_, index) => values.slice(size * index, size * (index + 1)));
const isWideInterval = (low, high) => high - low > DATA.wide;

const formatInteger = (value) => value.toLocaleString("en");
const formatCompact = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const formatPercent = (share) => `${(100 * share).toFixed(1)}%`;
const formatInterval = (low, high, digits = 3) => `${low.toFixed(digits)} to ${high.toFixed(digits)}`;
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

const createHint = (...content) => createElement("p", { class: "hint" }, content);
const createHintList = (texts) =>
  createElement("ul", { class: "hint" }, texts.map((text) => createElement("li", {}, text)));
const createSmallText = (text) => createElement("small", {}, text);
const createButton = (attributes, ...content) => createElement("button", { type: "button", ...attributes }, content);
const createSection = (title, ...content) => createElement("section", {}, createElement("h3", {}, title), content);

// Return options for `createSelect` whose texts equal their values.
const toOptions = (values) => values.map((value) => [value, value]);

// `options` are [value, text] pairs. `onChange` receives the selected value.
function createSelect({ id, label, options, value, onChange }) {
  const optionElements = options.map(([optionValue, text]) => createElement("option", { value: optionValue }, text));
  const select = createElement("select", { id, onchange: () => onChange(select.value) }, optionElements);
  select.value = value;
  return createElement("label", {}, label, select);
}

// Replace the children of `container`, preserving the focus, the open dropdowns and the scroll positions.
function replaceContent(container, ...children) {
  const focusedId = container.contains(document.activeElement) && document.activeElement.id;
  const openIds = [...container.querySelectorAll("details[open]")].map((dropdown) => dropdown.id);
  const scrollPositions = [...container.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  container.replaceChildren(...children.flat(Infinity).filter(Boolean));
  for (const id of openIds) getById(id)?.setAttribute("open", "");
  container.querySelectorAll(".scroll").forEach((box, index) => {
    if (scrollPositions[index]?.some(Boolean)) box.scrollTo(...scrollPositions[index]);
  });
  if (focusedId) getById(focusedId)?.focus({ preventScroll: true });
}

// One tooltip element serves every element with `data-tip`, on hover and on focus.
function updateTooltip(event) {
  const tooltip = getById("tip");
  const target = event.target.closest?.("[data-tip]");
  tooltip.hidden = !target;
  if (!target) return;
  tooltip.textContent = target.dataset.tip;
  const targetBox = target.getBoundingClientRect();
  const centeredLeft = targetBox.left + targetBox.width / 2 - tooltip.offsetWidth / 2;
  const topIfAbove = targetBox.top - tooltip.offsetHeight - 6;
  tooltip.style.left = `${Math.max(4, Math.min(centeredLeft, innerWidth - tooltip.offsetWidth - 4)) + scrollX}px`;
  tooltip.style.top = `${(topIfAbove > 0 ? topIfAbove : targetBox.bottom + 6) + scrollY}px`;
}
document.addEventListener("mouseover", updateTooltip);
document.addEventListener("focusin", updateTooltip);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") getById("tip").hidden = true;
});

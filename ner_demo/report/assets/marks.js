// Render a text with highlighted spans. A span is { start, end, label, kind }, with offsets in code points.

const EXCERPT_LENGTH = 420;
// An excerpt grows by at most this many characters at each end to reach a word boundary.
const MAX_WORD_EXTENSION = 30;

// Return the [start, end] of an excerpt around `focusOffset`, widened so that it splits no span and no word.
function findExcerptBounds(characters, spans, focusOffset) {
  let start = Math.max(0, Math.min(focusOffset - EXCERPT_LENGTH / 3, characters.length - EXCERPT_LENGTH));
  let end = Math.min(characters.length, start + EXCERPT_LENGTH);
  const minStart = Math.max(0, start - MAX_WORD_EXTENSION);
  const maxEnd = Math.min(characters.length, end + MAX_WORD_EXTENSION);
  while (start > minStart && /\S/.test(characters[start - 1])) start--;
  while (end < maxEnd && /\S/.test(characters[end])) end++;
  for (const span of [...spans].sort((a, b) => b.start - a.start)) {
    if (span.start < start && start < span.end) start = span.start;
  }
  for (const span of [...spans].sort((a, b) => a.end - b.end)) {
    if (span.start < end && end < span.end) end = span.end;
  }
  return [start, end];
}

// A span without a `kind` is gold in a comparison of two models, so it is neither correct nor wrong.
// A span with `isTruncated` continues in a later mark, which shows the label.
function createMark(span, content) {
  if (!span.kind) return createElement("mark", {}, content, !span.isTruncated && createSmallText(span.label));
  const isCorrect = span.kind === "correct";
  const labelText = isCorrect ? `${span.label} ✓` : `${span.label} ✗ ${span.kind}`;
  let className = isCorrect ? "right" : "wrong";
  if (span.matchesFilters) className += " changed";
  const attributes = { class: className, title: findByName(KINDS, span.kind).description };
  return createElement("mark", attributes, content, !span.isTruncated && createSmallText(labelText));
}

// Return the texts and marks from `start` to `end`. A span inside another becomes a nested mark.
// A span that crosses another's end is split into two marks.
function createNestedMarks(characters, start, end, spans) {
  const nodes = [];
  let offset = start;
  let pendingSpans = spans;
  while (pendingSpans.length) {
    const [outer, ...laterSpans] = pendingSpans.sort((a, b) => a.start - b.start || b.end - a.end);
    const innerSpans = laterSpans
      .filter((span) => span.start < outer.end)
      .map((span) => (span.end > outer.end ? { ...span, end: outer.end, isTruncated: true } : span));
    nodes.push(characters.slice(offset, outer.start).join(""));
    nodes.push(createMark(outer, createNestedMarks(characters, outer.start, outer.end, innerSpans)));
    offset = outer.end;
    pendingSpans = laterSpans
      .filter((span) => span.end > outer.end)
      .map((span) => ({ ...span, start: Math.max(span.start, outer.end) }));
  }
  return [...nodes, characters.slice(offset, end).join("")];
}

function createMarkedText(characters, [start, end], spans) {
  const visibleSpans = spans.filter((span) => span.start < span.end && span.start >= start && span.end <= end);
  const invalidSpans = spans.filter((span) => span.start === span.end);
  return createElement(
    "dd",
    { dir: "auto" },
    start > 0 && "… ",
    createNestedMarks(characters, start, end, visibleSpans),
    end < characters.length && " …",
    invalidSpans.map((span) => [" ", createMark(span, "(invalid offsets)")]),
  );
}

// Definitions of the page's terms. Each is displayed where the term appears.

const MEASURE_DESCRIPTIONS = {
  leaked:
    "The share of the PII characters that masking would leave readable, whatever their label. Under it is the share of the other text that would be masked too. Less is better for both.",
  strict: "F1, where a match has the same start, end and label.",
  exact: "F1, where a match has the same start and end, whatever its label.",
  partial: "F1, where the same start and end earn a match, and any other overlap half of one, whatever the label.",
  type: "F1, where a match has the same label and overlaps at all.",
};

// The outcomes of a span. `DATA` refers to a kind by its index in this array.
const KINDS = Object.entries({
  correct: "the same start, end and label",
  "wrong type": "the right words, with another label",
  "boundary off": "the right label, on words that only overlap",
  both: "another label, on words that only overlap",
  missed: "a gold span that nothing was predicted for",
  spurious: "a prediction where the gold has nothing",
  surplus: "a second prediction on one gold span",
  unplaceable: "a label that the gold doesn't know, or invalid offsets",
}).map(([name, description]) => ({ name, description }));

const EFFICIENCY_UNITS = { speed: "documents a second", cost: "US dollars for 1,000 documents" };

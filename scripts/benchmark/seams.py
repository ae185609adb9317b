"""Recall near the seams between windows, compared with recall elsewhere, on long documents."""

from collections import Counter

import ner_demo as ner
from ner_demo.inference.labels import LabelRequest
from ner_demo.rendering.display import Table, format_interval_cell
from ner_demo.statistics.estimates import compute_ratio_interval

#: A quarter of the real limit, so that there are enough seams for an estimate.
_MAX_SUBWORDS = 128
#: A span within this many characters of a seam counts as near it.
_MAX_SEAM_DISTANCE = 80
#: For each corpus, the closest gold label to each of `encoder`'s labels.
_LABEL_MAPS = {
    "litbank:first5": {"PER": "PER", "LOC": "GPE"},
    "meddocan:test25": {"PER": "NOMBRE_PERSONAL_SANITARIO", "LOC": "TERRITORIO"},
}


def tabulate_seam_recall() -> Table:
    model = ner.load_model("encoder", download=True, windows=True)
    model.adapter.max_input_length = _MAX_SUBWORDS
    rows = []
    for name, label_map in _LABEL_MAPS.items():
        gold = ner.load_dataset(name)
        request = LabelRequest.from_labels(label_map.values(), label_map)
        # Each gold span gives one (true positive count, gold count) pair.
        counts_by_location: dict[str, list[tuple[int, ...]]] = {"near a seam": [], "elsewhere": []}
        for document, prediction in zip(gold, model.pipe(gold, request), strict=True):
            predicted_keys = {span[:4] for span in prediction.entities}
            seams = (prediction.windows or {}).get("seams", ())
            for span in document.entities:
                if span.label in request.prompts and span.text[0].isupper():
                    is_near_seam = any(
                        span.start - _MAX_SEAM_DISTANCE < seam < span.end + _MAX_SEAM_DISTANCE
                        for seam in seams
                    )
                    location = "near a seam" if is_near_seam else "elsewhere"
                    counts_by_location[location].append((int(span[:4] in predicted_keys), 1))
        for location, counts in counts_by_location.items():
            recall = sum(true_positives for true_positives, _ in counts) / len(counts)
            interval = format_interval_cell(*compute_ratio_interval(Counter(counts)))
            rows.append([name, location, str(len(counts)), f"{recall:.3f}", interval])
    return Table(["names in", "place", "gold", "recall", "95% interval"], rows, text_columns=2)

"""Builders of documents and records from (start, end, label) triples."""

import ner_demo as ner
from ner_demo.scoring.metrics import Metric
from ner_demo.scoring.ranking import rank_models

SCHEMES = ("strict", "exact", "partial", "type")


def make_entities(spans):
    return [{"start": start, "end": end, "label": label} for start, end, label in spans]


def make_document(spans, document_id="d", text="x" * 20, **fields):
    return {"document_id": document_id, "text": text, "entities": make_entities(spans), **fields}


def make_record(spans, document_id="d", **fields):
    return {"document_id": document_id, "entities": make_entities(spans), **fields}


def score_document(gold_spans, predicted_spans, text="x" * 20, **options):
    """Score one document, and return `Score.to_dict()`."""
    gold = [make_document(gold_spans, text=text)]
    return ner.score(gold, [make_record(predicted_spans)], **options).to_dict()


def get_values(mapping, keys):
    """Return the values of the space-separated `keys`."""
    return tuple(mapping[key] for key in keys.split())


def rank_scores(datasets, scheme="strict"):
    """Return the ranking's entries. Each dataset maps a model to its `Score`."""
    metric = Metric(scheme=scheme)
    results = []
    for scores in datasets:
        results.append(
            {model: {scheme: score.get_estimate(metric)} for model, score in scores.items()}
        )
    return rank_models(results).entries

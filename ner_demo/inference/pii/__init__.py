"""`pii` and `pii-max`: name models, patterns and Privacy Filter, each used where it is good."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from ...adapters.base import Adapter, Backend, copy_adapter
from ...adapters.errors import ExtractionError
from ...adapters.patterns import LABELS
from ...core.prediction import Prediction
from ...core.spans import Span
from ...text.lexicon import detect_language
from ...text.normalization import NormalizedText, normalize_text
from ...text.passage import Passage
from ..model import Model
from . import combining
from .segments import segment_starts

_NAME_MODELS = ("encoder", "encoder-uncased")
_FILTER = "privacy-filter"
#: How many segments' readings are remembered. A stream reads each twice, and a log repeats its own.
_REMEMBERED = 20_000
#: A model reads this far past a cut that isn't at a sentence's end, so that no name is halved.
_OVERLAP = 30
_DIGITS = str.maketrans("023456789", "111111111")


class PiiDetector(Adapter):
    batch_budget = 1 << 16  # Large, because each part splits the batch again by its own budget.
    labels = (*(label for label in LABELS if label != "titled name"), "nationality")

    def __init__(self, parts: Mapping[str, Model]) -> None:
        self._parts = {
            name: _eager(part, combining.EAGERNESS.get(name)) for name, part in parts.items()
        }
        backends = [part.adapter.backend for part in parts.values()]
        libraries = tuple(library for backend in backends for library in backend.libraries)
        self.backend = Backend("pii", 1 + sum(own.version for own in backends), libraries)
        self.identity = {
            name: [own.adapter.identity, own.adapter.dtype] for name, own in parts.items()
        }
        #: Each name model's spans, by a hash of their segment. No text is kept.
        self._readings: dict[int, list[list[Span]]] = {}

    def load(self) -> None:
        for part in self._parts.values():
            part.load()

    def find_segment_starts(self, text: str) -> list[int]:
        view = normalize_text(text)
        return [0, *(view.starts[start] for start in segment_starts(view.text)[1:])]

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        texts = [passage.text for passage in passages]
        views = list(map(normalize_text, texts))
        asked = [own for own in LABELS if own.replace("titled name", "person") in labels]
        shaped = self._run("patterns", texts, asked or None)
        found = [[*names, *spans] for names, spans in zip(self._names(views), shaped, strict=True)]
        if _FILTER in self._parts:
            for view, own, spans in zip(
                views, found, self._run(_FILTER, [v.text for v in views]), strict=True
            ):
                own += (
                    view.to_source_span(*span) for span in combining.from_filter(view.text, spans)
                )
        wanted = ([span for span in own if span.label in (*labels, *asked)] for own in found)
        return list(map(Prediction, map(combining.joined, texts, wanted)))

    def _run(
        self, name: str, texts: Sequence[str], labels: Sequence[str] | None = None
    ) -> list[Sequence[Span]]:
        predictions = list(self._parts[name].pipe(texts, labels))
        if error := next((own.error for own in predictions if own.error), None):
            raise ExtractionError(f"{name}: {error}")
        return [own.entities for own in predictions]

    def _names(self, views: Sequence[NormalizedText]) -> Iterator[list[Span]]:
        segments = [list(_segments(view.text)) for view in views]
        # Which digits they are makes no difference to a name, and many lines then become one.
        shown = {text: text.translate(_DIGITS) for own in segments for _, text in own}
        readings = self._read(set(shown.values()))
        for view, own in zip(views, segments, strict=True):
            language, spans = detect_language(view.text), []
            for start, text in own:
                names = combining.names(
                    text, readings[shown[text]], detect_language(text) or language
                )
                spans += [
                    view.to_source_span(start + a, start + b, label, score)
                    for a, b, label, score in names
                ]
            yield spans

    def _read(self, segments: set[str]) -> dict[str, list[list[Span]]]:
        known = self._readings = self._readings if len(self._readings) < _REMEMBERED else {}
        new = sorted(
            own for own in segments if hash(own) not in known and re.search(r"[^\W\d_]{2}", own)
        )
        for text, *readings in zip(
            new, *(self._run(name, new) for name in _NAME_MODELS), strict=True
        ):
            known[hash(text)] = [[span._replace(text="") for span in own] for own in readings]
        return {own: known.get(hash(own), [[], []]) for own in segments}


def _segments(text: str) -> Iterator[tuple[int, str]]:
    for start, end in pairwise([*segment_starts(text), len(text)]):
        if not re.search(r"[.!?\n。,]\W*$", text[max(start, end - 20) : end]):
            end += len(re.sub(r"\S*$", "", text[end : end + _OVERLAP]))
        yield start, text[start:end]


def _eager(model: Model, eagerness: float | None) -> Model:
    other = copy.copy(model)
    other.adapter = (
        copy_adapter(model.adapter, recall_bias=eagerness) if eagerness else model.adapter
    )
    return other

"""`spacy:NAME`: an installed spaCy pipeline, or a directory that contains one."""

import configparser
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..core.prediction import Prediction
from ..core.signature import compute_json_digest
from ..core.spans import Span
from ..extras import import_optional
from ..io.serialize import compute_file_sha256
from ..messages.errors import InputError, quote_value
from ..models import Pin
from ..text.passage import Passage
from ..text.words import build_span_from_words, remove_invisible_characters, restore_source_span
from . import checkpoints
from .base import Adapter, Backend
from .errors import LoadError
from .settings import Settings

#: The factories of components whose output a statistical entity recognizer doesn't read.
_OPTIONAL_FACTORIES = ("tagger", "morphologizer", "lemmatizer", "attribute_ruler", "textcat")
_STATISTICAL_FACTORIES = ("ner", "beam_ner")
#: The other built-in factories that set no entities. An unknown factory may set some.
_NON_ENTITY_FACTORIES = {
    *_OPTIONAL_FACTORIES,
    *("tok2vec", "transformer", "curated_transformer", "parser", "beam_parser", "senter"),
    *("sentencizer", "trainable_lemmatizer", "textcat_multilabel", "entity_linker", "spancat"),
    *("spancat_singlelabel", "span_finder", "span_ruler", "merge_entities", "merge_noun_chunks"),
    *("merge_subtokens", "token_splitter", "doc_cleaner"),
}


class Spacy(Adapter):
    """Runs a spaCy pipeline that is loaded by package name or from a directory."""

    backend = Backend("spacy", 2, ("spacy", "thinc"))
    #: spaCy needs about 1 GB for each 100,000 characters of a text.
    max_input_length = 100_000
    batch_budget = 4_096
    reads_words = True
    predicts_all_labels = True

    def __init__(self, pin: Pin, settings: Settings) -> None:
        self._name = pin.target
        self._device = settings.device
        meta, self.identity = describe_pipeline(pin.target)
        factories = _read_factories(pin.target, meta)
        entity_components = [
            name for name, factory in factories.items() if factory not in _NON_ENTITY_FACTORIES
        ]
        if not entity_components:
            raise LoadError(f"{pin.target} has no ner or entity_ruler component to find entities.")
        labels_by_component = meta.get("labels", {})
        labels = (
            label for name in entity_components for label in labels_by_component.get(name, ())
        )
        # A custom component may declare no labels.
        self.labels = list(dict.fromkeys(labels)) or None
        self._excluded_components: list[str] = []
        # A ruler or a custom component may read a word's tag or lemma, so then none is excluded.
        if all(factories[name] in _STATISTICAL_FACTORIES for name in entity_components):
            self._excluded_components = [
                name for name, factory in factories.items() if factory in _OPTIONAL_FACTORIES
            ]

    def load(self) -> None:
        spacy = import_optional("spacy", "spacy")
        if self._device.startswith("cuda"):
            spacy.require_gpu(int(self._device.partition(":")[2] or 0))
        self._pipeline = spacy.load(self._name, exclude=self._excluded_components)

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        docs = self._pipeline.pipe(map(self._create_input, passages))
        # A label that no component declares is passed on, to be mapped or reported.
        unrequested_labels = set(self.labels or ()) - set(labels)
        predictions = []
        for passage, doc in zip(passages, docs, strict=True):
            entities = [entity for entity in doc.ents if entity.label_ not in unrequested_labels]
            predictions.append(Prediction(_convert_entities(passage, entities)))
        return predictions

    def _create_input(self, passage: Passage) -> Any:
        """Return a `Doc` of the tokens of `passage`, or its visible text if it has none."""
        if not (tokens := passage.tokens):
            return remove_invisible_characters(passage.text)[0]
        spaces = [token.end < next_token.start for token, next_token in pairwise(tokens)] + [False]
        words = [token.text for token in tokens]
        return import_optional("spacy.tokens", "spacy").Doc(self._pipeline.vocab, words, spaces)


class LoadedSpacy(Spacy):
    """Runs an in-memory spaCy `Language`, with no component excluded."""

    has_complete_identity = False

    def __init__(self, pipeline: Any) -> None:
        if not hasattr(pipeline, "pipe_names"):
            raise InputError(
                f"{quote_value(pipeline)} isn't a spaCy pipeline. Give what spacy.load returns."
            )
        self._pipeline = pipeline
        meta = pipeline.meta
        self.identity = {"pipeline": f"{meta['lang']}_{meta['name']}", "version": meta["version"]}
        entity_components = (
            component
            for name, component in pipeline.pipeline
            if "doc.ents" in pipeline.get_pipe_meta(name).assigns
            or hasattr(component, "annotate_ents")
        )
        labels = (
            label for component in entity_components for label in getattr(component, "labels", ())
        )
        # A custom component may declare no labels, and set any.
        self.labels = list(dict.fromkeys(labels)) or None

    def load(self) -> None:
        """Do nothing, since the pipeline is already in memory."""


def _convert_entities(passage: Passage, entities: list[Any]) -> list[Span]:
    text, tokens = passage
    if tokens:
        return [
            build_span_from_words(text, tokens[entity.start], tokens[entity.end - 1], entity.label_)
            for entity in entities
        ]
    source_offsets = remove_invisible_characters(text)[1]
    return [
        restore_source_span(
            text, source_offsets, (entity.start_char, entity.end_char), entity.label_
        )
        for entity in entities
    ]


def _read_factories(name: str, meta: dict[str, Any]) -> dict[str, str]:
    """Return the factory of each enabled component of the pipeline `name`, from its config.cfg."""
    directory = Path(name).expanduser()
    if not directory.is_dir():
        spec: Any = find_spec(name)
        directory = Path(spec.origin).parent
    config = configparser.ConfigParser(interpolation=None, strict=False)
    # An installed package keeps its data in a subdirectory.
    config_paths = [*directory.glob("config.cfg")] or sorted(directory.glob("*/config.cfg"))
    try:
        config.read(config_paths[:1], "utf-8")
    except (configparser.Error, UnicodeError) as error:
        raise LoadError(f"{config_paths[0]} can't be parsed ({error}). Save it again.") from None
    factories = {}
    for component in meta.get("pipeline") or meta.get("labels", ()):
        section = f"components.{component}"
        factory = config.get(section, "factory", fallback=component).strip('"')
        sets_entities = config.get(section, "annotate_ents", fallback="") == "true"
        factories[component] = "entity_ruler" if sets_entities else factory
    return factories


def describe_pipeline(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the metadata and the identity of the pipeline `name`, without importing spaCy."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        files = sorted(path for path in directory.rglob("*") if path.is_file())
        identity = {
            "pipeline": directory.resolve().name,
            "sha256": compute_json_digest(map(compute_file_sha256, files)),
        }
    elif name.isidentifier() and (spec := find_spec(name)) and spec.origin:
        directory = Path(spec.origin).parent
        identity = {"pipeline": name}
    else:
        raise LoadError(
            f"The spaCy pipeline {name} isn't installed. Run: python -m spacy download {name}"
        )
    meta = checkpoints.read_config(directory / "meta.json")
    return meta, identity | {"version": meta.get("version")}


create = Spacy

"""Reads a plan: which models run on which datasets, and how. See docs/leaderboard.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..adapters import resolve_pins
from ..adapters.settings import Settings
from ..data import load_dataset
from ..data.catalog import registry
from ..inference.batching import require_batch_size
from ..io.text import StrPath, read_text
from ..messages.errors import format_list, quote_value
from ..models import PINS
from ..scoring.task import INVALID_SPAN_POLICIES
from .plan_file import (
    Node,
    find_local_paths,
    match_names,
    parse_optional_list,
    parse_optional_text,
    report_errors_at,
)
from .suites import Target, read_suite

_OptionParsers = dict[str, Callable[[Node], Any]]

#: The settings that a plan may give, for all models or for one. A plan can't permit payment or
#: downloads.
_SETTING_PARSERS: _OptionParsers = {
    "threshold": Node.parse_float,
    "temperature": Node.parse_float,
    "windows": Node.parse_boolean,
    "nested": Node.parse_boolean,
    "optimize": Node.parse_boolean,
    "device": Node.parse_text,
    "words": Node.parse_text,
    "decode": Node.parse_text,
    "self-hosted": Node.parse_text,
    "answer-format": Node.parse_text,
    "dtype": Node.parse_text,
    "reasoning-effort": Node.parse_text,
    "align": Node.parse_text,
    "max-length": Node.parse_integer,
    "shots": Node.parse_integer,
    "examples": lambda node: load_dataset(node.parse_text()),
    "concurrency": Node.parse_integer,
    "retries": Node.parse_integer,
    "max-output-tokens": Node.parse_integer,
    "context-size": Node.parse_integer,
    "guidelines": lambda node: read_text(Path(node.parse_text())).strip(),
}
_SCORING_PARSERS: _OptionParsers = {
    "limit": Node.parse_integer,
    "sample": Node.parse_integer,
    "seed": Node.parse_integer,
    "invalid-spans": lambda node: node.parse_choice(INVALID_SPAN_POLICIES),
}
_SELECTION_KEYS = ("limit", "sample")
_OPTION_KEYS = (*_SETTING_PARSERS, *_SCORING_PARSERS, "batch-size")
_MODEL_KEYS = (
    "model",
    "name",
    "suites",
    "label-map",
    "trained-on",
    "dictionary",
    "runs",
    *_OPTION_KEYS,
)


@dataclass(frozen=True)
class ModelSpec:
    """One model in a plan, with its datasets and options.

    Attributes:
        name: The model's name on the leaderboard, which is unique in the plan.
        model: The name to load it by, as in `load_model`.
        targets: The datasets to run it on.
        settings: Values for the fields of `Settings` and `LlmOptions`.
        scoring: Values for the fields of `Scoring`.
        batch_size: The number of texts in a batch, or `auto`.
        label_map: A mapping from the model's labels to prompt names. Each prompt name is resolved
            to the label that a dataset uses for it.
        trained_on: Glob patterns for the names of the datasets that the model was trained on.
        dictionary: For the `rules` model, the datasets whose mentions form its dictionary.
        group: The name of the system that this model is one run of, or None.
    """

    name: str
    model: str
    targets: list[Target]
    settings: dict[str, Any]
    scoring: dict[str, Any]
    batch_size: int | str
    label_map: dict[str, str]
    trained_on: list[str]
    dictionary: list[str]
    group: str | None = None

    def was_trained_on(self, target: Target) -> bool:
        """Check whether the model was trained on a dataset.

        Args:
            target: The dataset.

        Returns:
            Whether its name, with or without the split, matches `trained_on` or `dictionary`.
        """
        names = target.name, target.name.partition(":")[0]
        dictionary_names = [reference.partition(":")[0] for reference in self.dictionary]
        patterns = [*self.trained_on, *dictionary_names]
        return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


@dataclass(frozen=True)
class Plan:
    """A validated plan, for `Matrix` to run.

    Attributes:
        name: The name of the plan file, without its suffix.
        model_specs: The models, in the plan's order, with patterns expanded.
    """

    name: str
    model_specs: list[ModelSpec]


def read_plan(path: StrPath) -> Plan:
    """Read and validate a plan file, without loading any model.

    Args:
        path: The path of the YAML file.

    Returns:
        The plan, with each model's suites resolved to datasets.

    Raises:
        InputError: The file is unreadable or invalid, or PyYAML isn't installed. The message gives
            the line number of an invalid value.
    """
    plan_path = Path(path)
    root = Node.from_file(plan_path)
    nodes = root.parse_mapping(("suites", "models", "settings", *_OPTION_KEYS))
    for key in ("suites", "models"):
        if key not in nodes:
            raise root.create_error(
                f"a plan needs {quote_value(key)}. configs/local.yaml is an example."
            )
    shared_nodes = dict(nodes)
    if "settings" in nodes:
        shared_nodes |= nodes["settings"].parse_mapping(_OPTION_KEYS)
    suites = _read_suites(nodes["suites"], plan_path.parent)
    specs: dict[str, ModelSpec] = {}
    for entry_node in nodes["models"].parse_list():
        for spec in _read_model_specs(entry_node, shared_nodes, suites):
            if spec.name in specs:
                raise entry_node.create_error(
                    f'{quote_value(spec.name)} is listed twice. Give one a "name".'
                )
            specs[spec.name] = spec
    if not specs:
        raise nodes["models"].create_error("there are no models. List some.")
    return Plan(plan_path.stem, list(specs.values()))


def _read_suites(suites_node: Node, plan_directory: Path) -> dict[str, list[Target]]:
    """Return each suite's datasets. Datasets with the same name must be identical."""
    suites = {
        name: read_suite(node, plan_directory) for name, node in suites_node.parse_mapping().items()
    }
    targets_by_name: dict[str, Target] = {}
    for targets in suites.values():
        for target in targets:
            if targets_by_name.setdefault(target.name, target) != target:
                raise suites_node.create_error(
                    f"two different datasets are called {quote_value(target.name)}."
                )
    return suites


def _read_model_specs(
    entry_node: Node, shared_nodes: Mapping[str, Node], suites: Mapping[str, list[Target]]
) -> list[ModelSpec]:
    """Return a `ModelSpec` for each model that one entry of `models` names or matches."""
    nodes = {"model": entry_node} if entry_node.is_scalar else entry_node.parse_mapping(_MODEL_KEYS)
    if "model" not in nodes:
        raise entry_node.create_error('this entry needs "model: NAME".')
    settings, scoring, batch_size = _read_options(entry_node, nodes, shared_nodes)
    targets = _select_targets(nodes, suites)
    trained_on = _parse_trained_on(nodes, suites)
    model_names = [name for node in nodes["model"].parse_list() for name in _expand_model(node)]
    if "dictionary" in nodes and model_names != ["rules"]:
        raise nodes["dictionary"].create_error('"dictionary" goes with "model: rules".')
    group = parse_optional_text(nodes, "runs")
    if "name" in nodes and len(model_names) > 1:
        raise nodes["name"].create_error(
            f"one name can't stand for {format_list(model_names)}. If they are runs of one system, "
            'write "runs" for "name".'
        )
    label_nodes = nodes["label-map"].parse_mapping() if "label-map" in nodes else {}
    specs = []
    for model_name in model_names:
        spec = ModelSpec(
            name=parse_optional_text(nodes, "name") or model_name,
            model=model_name,
            targets=targets,
            settings=settings,
            scoring=scoring,
            batch_size=batch_size,
            label_map={label: node.parse_text() for label, node in label_nodes.items()},
            trained_on=list(trained_on),
            dictionary=[node.parse_text() for node in parse_optional_list(nodes, "dictionary")],
            group=group,
        )
        specs.append(spec)
    return specs


def _read_options(
    entry_node: Node, model_nodes: Mapping[str, Node], shared_nodes: Mapping[str, Node]
) -> tuple[dict[str, Any], dict[str, Any], int | str]:
    """Return a model's settings, scoring options and batch size. Its values override the shared."""
    nodes = dict(shared_nodes)
    if any(key in model_nodes for key in _SELECTION_KEYS):
        # `limit` and `sample` are mutually exclusive, so either one overrides both.
        for key in _SELECTION_KEYS:
            nodes.pop(key, None)
    nodes.update(model_nodes)

    settings = _parse_options(nodes, _SETTING_PARSERS)
    scoring = _parse_options(nodes, _SCORING_PARSERS)
    for name, value in settings.items():
        with report_errors_at(nodes[name.replace("_", "-")]):
            Settings.from_mapping({name: value})
    document_counts = [scoring[key] for key in _SELECTION_KEYS if key in scoring]
    if len(document_counts) > 1 or any(count < 1 for count in document_counts):
        raise entry_node.create_error('give one of "limit" and "sample", of at least 1.')

    batch_size_text = parse_optional_text(nodes, "batch-size") or "auto"
    batch_size = int(batch_size_text) if batch_size_text.isdecimal() else batch_size_text
    with report_errors_at(nodes.get("batch-size", entry_node)):
        require_batch_size(batch_size)
    return settings, scoring, batch_size


def _parse_options(nodes: Mapping[str, Node], parsers: _OptionParsers) -> dict[str, Any]:
    """Return the value of each key that is in both `nodes` and `parsers`, by its field name."""
    return {
        key.replace("-", "_"): parse(nodes[key]) for key, parse in parsers.items() if key in nodes
    }


def _select_targets(nodes: Mapping[str, Node], suites: Mapping[str, list[Target]]) -> list[Target]:
    """Return the distinct datasets of a model's suites, which by default are all suites."""
    suite_names = [node.parse_choice(suites) for node in parse_optional_list(nodes, "suites")]
    targets_by_name = {
        target.name: target for name in suite_names or suites for target in suites[name]
    }
    return list(targets_by_name.values())


def _parse_trained_on(nodes: Mapping[str, Node], suites: Mapping[str, list[Target]]) -> list[str]:
    """Return the `trained-on` patterns. Each must match a dataset in the catalog or in `suites`."""
    dataset_names = list(registry.load_catalog())
    dataset_names += [target.name for targets in suites.values() for target in targets]
    patterns = []
    for node in parse_optional_list(nodes, "trained-on"):
        pattern = node.parse_text()
        match_names(node, pattern, dataset_names)
        patterns.append(pattern)
    return patterns


def _expand_model(node: Node) -> list[str]:
    """Return the model names for `node`. A pattern matches pins or, after `BACKEND:`, paths."""
    name = node.parse_text()
    backend, separator, path_pattern = name.partition(":")
    is_pattern = "*" in name or "?" in name
    if is_pattern and not separator:
        return match_names(node, name, PINS)
    with report_errors_at(node):
        resolve_pins(name)
    if not is_pattern:
        return [name]
    paths = find_local_paths(path_pattern)
    if not paths:
        raise node.create_error(
            f"no local path matches {quote_value(path_pattern)}. Hub names can't hold patterns."
        )
    return [f"{backend}:{path}" for path in paths]

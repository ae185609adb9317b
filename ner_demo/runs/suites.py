"""Resolves a plan's suite to datasets: catalog entries, or the user's files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.catalog import registry
from ..data.options import ReadOptions
from ..messages.errors import quote_value
from .plan_file import (
    Node,
    find_local_paths,
    match_names,
    parse_optional_list,
    parse_optional_text,
    report_errors_at,
)

_SUITE_KEYS = ("datasets", "role", "language", "family", "split", "exclude", "files", "read")


@dataclass(frozen=True)
class Target:
    """A dataset in a plan. Its `role`, `language` and `family` determine its leaderboard track.

    Attributes:
        name: The dataset's name on the leaderboard.
        source: A catalog reference or a path.
        role: The kind of dataset, such as `general` or `pii`, or None.
        language: The language code, or None.
        family: The language family, or None.
        options: The options for reading it, as keyword arguments of `load_dataset`.
    """

    name: str
    source: str | Path
    role: str | None
    language: str | None
    family: str | None
    options: Mapping[str, Any] = field(default_factory=dict)


def read_suite(suite_node: Node, plan_directory: Path) -> list[Target]:
    """Return the datasets of a suite. Its files may be relative to `plan_directory`."""
    nodes = suite_node.parse_mapping(_SUITE_KEYS)
    track_values = _parse_track_values(nodes)
    if "files" in nodes:
        track = {key: values[0] for key, values in track_values.items()}
        return _read_file_targets(suite_node, nodes, track, plan_directory)
    return _read_catalog_targets(suite_node, nodes, track_values)


def _parse_track_values(nodes: Mapping[str, Node]) -> dict[str, list[str]]:
    """Return the values of those of `role`, `family` and `language` that the suite sets."""
    catalog_languages = sorted({entry.language for entry in registry.load_catalog().values()})
    choices_by_key = {
        "role": registry.ROLES,
        "family": registry.FAMILIES,
        "language": () if "files" in nodes else catalog_languages,  # A file can be in any language.
    }
    track_values = {}
    for key, choices in choices_by_key.items():
        if key in nodes:
            track_values[key] = [
                node.parse_choice(choices) if choices else node.parse_text()
                for node in nodes[key].parse_list()
            ]
    return track_values


def _read_catalog_targets(
    suite_node: Node, nodes: Mapping[str, Node], filters: Mapping[str, list[str]]
) -> list[Target]:
    entries = registry.load_catalog()
    excluded_names: set[str] = set()
    for node in parse_optional_list(nodes, "exclude"):
        excluded_names.update(match_names(node, node.parse_text(), entries))
    targets = []
    for node in parse_optional_list(nodes, "datasets") or [suite_node]:
        reference = node.parse_text() if "datasets" in nodes else "*"
        pattern, _, split = reference.partition(":")
        split_name = split or parse_optional_text(nodes, "split")
        for entry_name in match_names(node, pattern, entries):
            entry = entries[entry_name]
            passes_filters = all(getattr(entry, key) in values for key, values in filters.items())
            if entry.name in excluded_names or not passes_filters:
                continue
            with report_errors_at(node):
                name = f"{entry.name}:{entry.resolve_split_name(split_name)}"
            targets.append(Target(name, name, entry.role, entry.language, entry.family))
    if not targets:
        raise suite_node.create_error(
            "this suite selects no dataset. `data list` shows the catalog."
        )
    return targets


def _read_file_targets(
    suite_node: Node, nodes: Mapping[str, Node], track: Mapping[str, str], plan_directory: Path
) -> list[Target]:
    if catalog_keys := [key for key in ("datasets", "split", "exclude") if key in nodes]:
        raise suite_node.create_error(
            f'a suite with "files" can\'t have {quote_value(catalog_keys[0])}. Make two suites.'
        )
    if "role" in track and "language" not in track:
        raise suite_node.create_error('files with a "role" need a "language" too, such as en.')
    options = _parse_read_options(nodes["read"]) if "read" in nodes else {}
    default_family = "English" if track.get("language") == "en" else "Other"
    targets = []
    for node in nodes["files"].parse_list():
        pattern = node.parse_text()
        paths = find_local_paths(pattern) or find_local_paths(str(plan_directory / pattern))
        if not paths:
            raise node.create_error(
                f"no file matches {quote_value(pattern)}, here or beside the plan."
            )
        for path in map(Path, paths):
            target = Target(
                name="/".join(path.resolve().parts[-2:]),
                source=path,
                role=track.get("role"),
                language=track.get("language"),
                family=track.get("family") or default_family,
                options=options,
            )
            targets.append(target)
    return targets


def _parse_read_options(read_node: Node) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, node in read_node.parse_mapping().items():
        name = key.replace("-", "_")
        if name == "fields":
            field_nodes = node.parse_mapping()
            options[name] = {role: child.parse_text() for role, child in field_nodes.items()}
        elif name == "tag_column":
            options[name] = [element.parse_integer() for element in node.parse_list()]
        elif name == "class_names":
            options[name] = node.parse_text_list()
        else:
            options[name] = node.parse_text()
        # Validate after each option, so that an error has that option's line number.
        with report_errors_at(node):
            ReadOptions.from_dict(options)
    return options

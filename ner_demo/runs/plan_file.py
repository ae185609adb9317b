"""Reads a plan's YAML as untyped nodes with line numbers. The caller chooses each value's type."""

import contextlib
import glob
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..extras import import_optional
from ..io.text import read_text
from ..messages.errors import InputError, format_list, format_suggestion, quote_value

_MAX_PLAN_CHARACTERS = 1_000_000
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Node:
    """A YAML value with its line number.

    PyYAML's standard loader would read the language code `no` as false, and would silently drop a
    duplicate key.
    """

    def __init__(self, node: Any, path: Path) -> None:
        self._node = node
        self._path = path

    @classmethod
    def from_file(cls, path: Path) -> "Node":
        """Return the root node of the YAML file at `path`."""
        yaml = import_optional("yaml", "bench")
        text = read_text(path)
        if len(text) > _MAX_PLAN_CHARACTERS:
            raise InputError(f"{path} is past the limit of 1 MB for a plan. Is it the right file?")
        try:
            node = yaml.compose(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or "unreadable characters or nesting"
            raise InputError(
                f"{path}:{mark.line + 1 if mark else 1}: not valid YAML ({problem}). Indent with "
                "spaces, and put quotes around a value that starts with * or holds a colon."
            ) from None
        if node is None:
            raise InputError(f"{path}:1: the plan is empty. configs/local.yaml is an example.")
        return cls(node, path)

    def create_error(self, message: object) -> InputError:
        """Return an `InputError` with `message` after this node's path and line number."""
        return InputError(f"{self._path}:{self._node.start_mark.line + 1}: {message}")

    @property
    def is_scalar(self) -> bool:
        """Whether the node is a single value."""
        return bool(self._node.id == "scalar")

    def parse_mapping(self, allowed_keys: Collection[str] | None = None) -> dict[str, "Node"]:
        """Return the child nodes by key.

        With `allowed_keys`, each key is lowercased, has `_` replaced by `-`, and must be allowed.
        """
        if self._node.id != "mapping":
            hint = f" The keys are: {format_list(allowed_keys, 30)}." if allowed_keys else ""
            raise self.create_error(f'expected "key: value" lines here.{hint}')
        children = {}
        for yaml_key, yaml_value in self._node.value:
            key_node = Node(yaml_key, self._path)
            key = key_node.parse_text()
            if allowed_keys is not None:
                key = key.lower().replace("_", "-")
                if key not in allowed_keys:
                    hint = _format_choice_hint(key, allowed_keys)
                    raise key_node.create_error(f"unknown key {quote_value(key)}.{hint}")
            if key in children:
                raise key_node.create_error(f"{quote_value(key)} is given twice. Keep one.")
            children[key] = Node(yaml_value, self._path)
        return children

    def parse_list(self) -> list["Node"]:
        """Return the elements of a sequence. Any other node is treated as a list of one."""
        yaml_nodes = self._node.value if self._node.id == "sequence" else [self._node]
        return [Node(yaml_node, self._path) for yaml_node in yaml_nodes]

    def parse_text(self) -> str:
        """Return the stripped text of a scalar, which must not be blank."""
        if not self.is_scalar or not self._node.value.strip():
            raise self.create_error("expected one value here.")
        return str(self._node.value.strip())

    def parse_text_list(self) -> list[str]:
        """Return the text of each element."""
        return [element.parse_text() for element in self.parse_list()]

    def parse_float(self) -> float:
        """Return the scalar as a float."""
        return self._convert_text(float, "a number")

    def parse_integer(self) -> int:
        """Return the scalar as an integer."""
        return self._convert_text(int, "a whole number")

    def parse_boolean(self) -> bool:
        """Return the scalar as a boolean: `true`, `yes` or `on`, or `false`, `no` or `off`."""
        return self._convert_text(lambda text: _BOOLEANS[text.lower()], "true or false")

    def parse_choice(self, choices: Collection[str]) -> str:
        """Return the element of `choices` that equals the scalar, ignoring case."""
        choices_by_casefold = {choice.casefold(): choice for choice in choices}
        text = self.parse_text()
        if text.casefold() not in choices_by_casefold:
            hint = _format_choice_hint(text, choices)
            raise self.create_error(f"unknown value {quote_value(text)}.{hint}")
        return choices_by_casefold[text.casefold()]

    def _convert_text[T](self, convert: Callable[[str], T], expected: str) -> T:
        text = self.parse_text()
        try:
            return convert(text)
        except (ValueError, KeyError):
            raise self.create_error(f"expected {expected}, not {quote_value(text)}.") from None


def _format_choice_hint(text: str, choices: Collection[str]) -> str:
    return format_suggestion(text, choices) or f" Choose from: {format_list(choices, 30)}."


def find_local_paths(pattern: str) -> list[str]:
    """Return `pattern` if it is an existing path, or else the sorted paths that it matches."""
    path = Path(pattern).expanduser()
    return [str(path)] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207


def match_names(node: Node, pattern: str, names: Collection[str]) -> list[str]:
    """Return the `names` that match the glob `pattern`, or raise an error at `node` if none do."""
    if matches := [name for name in names if fnmatchcase(name, pattern)]:
        return matches
    hint = format_suggestion(pattern.strip("*"), names)
    raise node.create_error(f"{quote_value(pattern)} matches no name.{hint}")


def parse_optional_list(nodes: Mapping[str, Node], key: str) -> list[Node]:
    """Return the elements of `nodes[key]`, or an empty list if `key` is absent."""
    return nodes[key].parse_list() if key in nodes else []


def parse_optional_text(nodes: Mapping[str, Node], key: str) -> str | None:
    """Return the text of `nodes[key]`, or None if `key` is absent."""
    return nodes[key].parse_text() if key in nodes else None


@contextlib.contextmanager
def report_errors_at(node: Node) -> Iterator[None]:
    """Prefix any `InputError` in this context with the path and line number of `node`."""
    try:
        yield
    except InputError as error:
        raise node.create_error(error) from None

"""Validate parsed JSON or TOML against type annotations, and build typed values from it."""

import json
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..messages.errors import InputError, format_list, format_suggestion, quote_value
from .text import read_text, require_readable

#: Validates a value and returns its typed form, or raises `SchemaError`.
_Parser = Callable[[Any], Any]

_JSON_TYPE_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


class SchemaError(ValueError):
    """A value doesn't match its type annotation. The message names the field."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        #: The keys and indices that lead from the root value to the invalid one.
        self.path: list[str] = []

    def __str__(self) -> str:
        subject = quote_value(".".join(self.path)) if self.path else "it"
        return f"{subject} {self.problem}"


def parse_typed[T](target_type: type[T], value: Any, reject_unknown_keys: bool = False) -> T:
    """Build an instance of `target_type` from parsed JSON or TOML, or raise `SchemaError`.

    `target_type` may be composed of dataclasses, named tuples, typed dicts, lists, mappings and
    unions. Unless `reject_unknown_keys`, a typed dict keeps unknown keys and other types skip them.
    """
    parser = _build_parser(target_type, reject_unknown_keys)  # type: ignore[arg-type]
    return typing.cast(T, parser(value))


def read_stored_file[T](
    path: Path, target_type: type[T], format_name: str, max_version: int, remedy: str
) -> T:
    """Read a JSON file that this package wrote, as an instance of `target_type`.

    Raises:
        InputError: The file's `version` exceeds `max_version`. Or the file is invalid or its
            `format` isn't `format_name`, in which case the message ends with `remedy`.
    """
    require_readable(path)
    try:
        content = dict(json.loads(read_text(path)))
    except (OSError, TypeError, ValueError, RecursionError):
        content = {}
    if content.get("format") != format_name:
        raise InputError(f"{path} is damaged, or is not a {format_name} file. {remedy}")
    require_version(path, content, max_version)
    try:
        return parse_typed(target_type, content)
    except SchemaError as error:
        raise InputError(f"{path} is damaged: {error}. {remedy}") from None


def require_version(path: Path, header: dict[str, Any], max_version: int) -> None:
    """Raise `InputError` unless the `version` in `header` is an integer up to `max_version`."""
    version = header.get("version")
    if type(version) is not int or version > max_version:
        raise InputError(
            f"{path} is in {header.get('format')} format version {version}, and this release "
            f"reads up to version {max_version}. Upgrade ner-demo to open it."
        )


@cache
def _build_parser(annotation: Any, reject_unknown_keys: bool) -> _Parser:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if annotation is Any:
        return lambda value: value
    if origin in (types.UnionType, typing.Union):
        parsers = [_build_parser(argument, reject_unknown_keys) for argument in arguments]
        return _build_union_parser(parsers, is_optional=type(None) in arguments)
    if origin in (list, Sequence, dict, Mapping):
        container_type = list if origin in (list, Sequence) else dict
        element_parser = _build_parser(arguments[-1], reject_unknown_keys)
        return _build_container_parser(container_type, element_parser)
    if annotation in _JSON_TYPE_NAMES:
        return _build_type_checker(annotation)
    return _build_record_parser(annotation, reject_unknown_keys)


def _build_type_checker(json_type: type) -> _Parser:
    accepted_types = {float: (float, int), list: (list, tuple)}.get(json_type, (json_type,))

    def check_type(value: Any) -> Any:
        if type(value) not in accepted_types:
            raise SchemaError(f"must be {_JSON_TYPE_NAMES[json_type]}, not {quote_value(value)}")
        return value

    return check_type


def _build_union_parser(parsers: list[_Parser], is_optional: bool) -> _Parser:
    def parse_union(value: Any) -> Any:
        if value is None and is_optional:
            return None
        errors = []
        for parser in parsers:
            try:
                return parser(value)
            except SchemaError as error:
                errors.append(error)
        # The alternative that failed at the greatest depth is the likeliest to be intended.
        raise max(errors, key=lambda error: len(error.path))

    return parse_union


def _build_container_parser(container_type: type, element_parser: _Parser) -> _Parser:
    check_type = _build_type_checker(container_type)

    def parse_container(value: Any) -> Any:
        check_type(value)
        if container_type is list:
            return [
                _parse_child(index, element_parser, element) for index, element in enumerate(value)
            ]
        return {key: _parse_child(key, element_parser, element) for key, element in value.items()}

    return parse_container


def _build_record_parser(record_type: Any, reject_unknown_keys: bool) -> _Parser:
    """Return the parser for a dataclass, a named tuple or a typed dict."""
    hints = typing.get_type_hints(record_type)
    check_type = _build_type_checker(dict)
    parsers = {name: _build_parser(hint, reject_unknown_keys) for name, hint in hints.items()}
    passthrough_types = {name: _get_passthrough_types(hint) for name, hint in hints.items()}
    is_typed_dict = typing.is_typeddict(record_type)
    if is_typed_dict:
        required_keys = record_type.__required_keys__
    elif is_dataclass(record_type):
        required_keys = {
            field.name
            for field in fields(record_type)
            if field.default is MISSING and field.default_factory is MISSING
        }
    else:
        required_keys = hints.keys() - record_type._field_defaults

    def parse_record(record: Any) -> Any:
        check_type(record)
        if reject_unknown_keys and (unknown_keys := sorted(record.keys() - parsers)):
            suggestion = format_suggestion(unknown_keys[0], parsers).strip()
            advice = suggestion or f"It may have: {format_list(parsers, 20)}"
            raise SchemaError(f"has the unknown key {quote_value(unknown_keys[0])} ({advice})")
        if not required_keys <= record.keys():
            raise SchemaError(f"needs {quote_value(min(required_keys - record.keys()))}")
        # Logs have millions of lines, so a field of a passthrough type skips its parser.
        parsed_fields = {
            name: _parse_child(name, parsers[name], value)
            for name, value in record.items()
            if name in parsers and type(value) not in passthrough_types[name]
        }
        if is_typed_dict:
            return record | parsed_fields if parsed_fields else record
        known_fields = {name: record[name] for name in record.keys() & parsers}
        return record_type(**known_fields | parsed_fields)

    return parse_record


def _get_passthrough_types(annotation: Any) -> set[type]:
    """Return the types whose instances all satisfy `annotation`, whatever they contain."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return set().union(*map(_get_passthrough_types, arguments))
    if origin in (list, dict) and arguments[-1] is Any:
        return {origin}
    return {annotation} & _JSON_TYPE_NAMES.keys()


def _parse_child(key: object, parser: _Parser, value: Any) -> Any:
    """Return `parser(value)`, and prepend `key` to the path of any `SchemaError`."""
    try:
        return parser(value)
    except SchemaError as error:
        error.path.insert(0, str(key))
        raise

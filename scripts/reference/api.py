"""Render the public Python interface as Markdown, from its signatures and docstrings."""

import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import ner_demo

_INTRODUCTION = """\
# API reference

<!-- Generated from the docstrings by `python -m scripts.reference`. -->

These are the public names. Everything else in the package can change in any release."""

#: The public names, by the module that users import them from.
PUBLIC_NAMES = {
    "ner_demo": [name for name in ner_demo.__all__ if name != "__version__"],
    "ner_demo.runs": importlib.import_module("ner_demo.runs").__all__,
    "ner_demo.runs.plan": ["read_plan"],
    "ner_demo.runs.matrix": ["Matrix"],
    "ner_demo.data.agreement": ["agree"],
    "ner_demo.report": ["load_board", "save_board", "show"],
    "ner_demo.onnx_check": importlib.import_module("ner_demo.onnx_check").__all__,
    "ner_demo.teacher": importlib.import_module("ner_demo.teacher").__all__,
    "ner_demo.training": importlib.import_module("ner_demo.training").__all__,
    "ner_demo.distillation": importlib.import_module("ner_demo.distillation").__all__,
    "ner_demo.streaming": [
        *("BufferedPII", "IncrementalPII", "MaskingError", "Placeholders"),
        *("mask_stream", "amask_stream", "restore_stream", "arestore_stream"),
    ],
    "ner_demo.redaction": ["redact"],
}
#: Members without an underscore that exist for other modules of the package, by class.
_INTERNAL_MEMBERS = {
    "Comparison": "from_scores task has_runs get_estimate tables",
    "Extraction": "count",
    "Model": "exclude_examples create_request create_passage get_answer_settings compute_run_key "
    "measures_latency",
    "Placeholders": "issued lookalikes restore_after undecided_from kept_in",
    "Score": "from_runs get_terms get_estimate counts task get_unit_vectors estimate_label_f1",
    "Scoring": "select",
    "Settings": "from_mapping apply_max_length get_non_default_values",
    "TrainingConfig": "mixed_precision batches",
}
#: `build_` methods supply a result's content to `rendering`.
_INTERNAL_PREFIXES = ("_", "build_")
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_SECTION_ENTRY = re.compile(r"^([*\w.]+): (.*(?:\n    .*)*)", re.MULTILINE)


class Entry(NamedTuple):
    """A public function, class, method or property."""

    name: str
    #: The function or the class. For a property, its getter.
    target: Any
    is_property: bool = False

    @property
    def docstring(self) -> str:
        """The docstring, followed for a class by the sections of its constructor's."""
        docstring = inspect.getdoc(self.target) or ""
        if self.has_own_constructor:
            constructor_docstring = inspect.cleandoc(self.target.__init__.__doc__ or "")
            sections = [match[0] for match in _SECTION.finditer(constructor_docstring)]
            docstring = "\n\n".join([docstring, *sections])
        return docstring

    @property
    def has_own_constructor(self) -> bool:
        """Whether this is a class with an `__init__` that was written, not generated."""
        if not inspect.isclass(self.target) or dataclasses.is_dataclass(self.target):
            return False
        return inspect.isfunction(self.target.__init__)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The parameters that a caller passes."""
        is_builtin_subclass = inspect.isclass(self.target) and issubclass(
            self.target, Exception | list
        )
        if self.is_property or is_builtin_subclass:
            return []
        parameters = inspect.signature(self.target).parameters.values()
        return [
            parameter
            for parameter in parameters
            if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
        ]


def iter_entries(module_name: str) -> Iterator[Entry]:
    """Yield the public functions and classes of a module, each class followed by its members."""
    module = importlib.import_module(module_name)
    for name in PUBLIC_NAMES[module_name]:
        target = getattr(module, name)
        if callable(target):
            yield Entry(name, target)
        if inspect.isclass(target):
            yield from _iter_members(name, target)


def _iter_members(class_name: str, public_class: type) -> Iterator[Entry]:
    members: dict[str, Any] = {}
    for base in reversed(public_class.__mro__):
        if base.__module__.startswith("ner_demo"):
            members |= vars(base)
    internal_names = _INTERNAL_MEMBERS.get(class_name, "").split()
    for name, member in members.items():
        if name.startswith(_INTERNAL_PREFIXES) or name in internal_names:
            continue
        qualified_name = f"{class_name}.{name}"
        if isinstance(member, property):
            yield Entry(qualified_name, member.fget, is_property=True)
        elif isinstance(member, cached_property):
            yield Entry(qualified_name, member.func, is_property=True)
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield Entry(qualified_name, getattr(public_class, name))


def render_api_reference() -> str:
    """Return the content of docs/api.md."""
    links = [f"[`{name}`](#{name.replace('.', '')})" for name in PUBLIC_NAMES]
    blocks = [_INTRODUCTION, ", ".join(links)]
    #: Classes share inherited members, and each member is described once.
    name_by_target: dict[Any, str] = {}
    for module_name in PUBLIC_NAMES:
        blocks.append(f"## {module_name}")
        for entry in iter_entries(module_name):
            first_name = name_by_target.setdefault(entry.target, entry.name)
            if first_name == entry.name:
                blocks.append(_render_entry(entry))
            else:
                blocks.append(f"**`{_format_call(entry)}`** As `{first_name}`.")
    return "\n\n".join(blocks) + "\n"


def _render_entry(entry: Entry) -> str:
    body = re.sub(r"\n{3,}", "\n\n", _SECTION.sub(_render_section, entry.docstring)).strip()
    if "." in entry.name:
        return f"**`{_format_call(entry)}`** {body}"
    call = textwrap.fill(_format_call(entry), 100, subsequent_indent="    ")
    return f"### {entry.name}\n\n```python\n{call}\n```\n\n{body}"


def _format_call(entry: Entry) -> str:
    """Return the name and parameters. Types are left to the docstring and the editor."""
    if entry.is_property:
        return entry.name
    parameters = []
    for parameter in entry.parameters:
        default = parameter.default
        is_literal = default is None or isinstance(default, str | int | float) or default == ()
        if default is not parameter.empty and not is_literal:
            default = ...
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return f"{entry.name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def _render_section(match: re.Match[str]) -> str:
    title = match[1]
    body = textwrap.dedent(match[2])
    if title in ("Returns", "Yields"):
        return f"*{title}:* {' '.join(body.split())}\n"
    prefix = "Raises " if title == "Raises" else ""
    items = [
        f"- {prefix}`{name}`: {' '.join(description.split())}\n"
        for name, description in _SECTION_ENTRY.findall(body)
    ]
    return "".join(items)

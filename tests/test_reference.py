"""Every public name and flag is documented, and the generated reference pages are current."""

import argparse
import inspect
import re
import sys
import unittest

from scripts.reference.__main__ import DOCS_DIRECTORY, RENDERERS
from scripts.reference.api import PUBLIC_NAMES, iter_entries
from scripts.reference.commands import iter_parsers


def find_omissions(entry):
    """Yield what the docstring of `entry` should describe and doesn't."""
    docstring = entry.docstring
    # A dataclass or a named tuple without a docstring gets its signature as one.
    if not docstring or docstring.startswith(f"{entry.name}("):
        yield "a docstring"
        return
    for parameter in entry.parameters:
        if not re.search(rf"(?m)^ +\**{parameter.name}: \S", docstring):
            yield f"the parameter {parameter.name}"
    if entry.is_property or inspect.isclass(entry.target):
        return
    has_result = inspect.signature(entry.target).return_annotation is not None
    if has_result and not re.search(r"\b([Rr]eturn|[Yy]ield)s?\b", docstring):
        yield "the result"
    has_raise_statement = re.search(r"(?m)^\s+raise \w", inspect.getsource(entry.target))
    if has_raise_statement and "Raises:" not in docstring:
        yield "the errors"


class ReferenceTest(unittest.TestCase):
    maxDiff = None

    def test_public_names_document_their_parameters_result_and_errors(self):
        omissions = []
        for module_name in PUBLIC_NAMES:
            for entry in iter_entries(module_name):
                omissions += [f"{entry.name}: {omission}" for omission in find_omissions(entry)]
        self.assertEqual(omissions, [])

    def test_every_argument_has_help(self):
        undocumented = [
            f"{name} {action.dest}"
            for name, parser in iter_parsers()
            for action in parser._actions
            if not action.help and not isinstance(action, argparse._SubParsersAction)
        ]
        self.assertEqual(undocumented, [])

    def test_generated_pages_are_current(self):
        for file_name, render_page in RENDERERS.items():
            self.assertTrue(
                (DOCS_DIRECTORY / file_name).read_text("utf-8") == render_page(),
                f"docs/{file_name} is stale. Run {sys.executable} -m scripts.reference",
            )

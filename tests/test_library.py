"""Invariants of the library's Python interface and of its module structure."""

import ast
import contextlib
import inspect
import io
import json

import ner_demo as ner
from ner_demo.data import SAMPLE
from ner_demo.runs import evaluate, extract
from tests.support import ROOT, TempDirectoryTestCase, make_trip_rows


def find_callers(name):
    """Return the paths of the modules that call a function or a method named `name`."""
    return {
        path.relative_to(ROOT / "ner_demo").as_posix()
        for path in (ROOT / "ner_demo").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and f".{ast.unparse(node.func)}".endswith(f".{name}")
    }


class LibraryInvariantTests(TempDirectoryTestCase):
    def test_only_the_batching_module_calls_adapters(self):
        calling_modules = find_callers("predict") | find_callers("adapter.start_batch")
        non_adapter_modules = {path for path in calling_modules if not path.startswith("adapters/")}
        self.assertEqual(non_adapter_modules, {"inference/batching.py"})

    def test_only_commands_print(self):
        library_modules = {
            path for path in find_callers("print") if "/" in path and "__main__" not in path
        }
        self.assertEqual({path.partition("/")[0] for path in library_modules}, {"cli"})

    def test_the_main_functions_document_each_parameter(self):
        for function in (ner.load_model, ner.load_dataset, ner.compare, ner.explain, evaluate):
            for name, parameter in inspect.signature(function).parameters.items():
                self.assertNotEqual(parameter.kind, parameter.VAR_KEYWORD)
                self.assertIn(f"{name}: ", function.__doc__)

    def test_results_convert_to_json_and_markdown_and_print_nothing(self):
        model = ner.load_model("rules")
        output = io.StringIO()
        gold = ner.load_dataset(SAMPLE)
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            predicted = list(model.pipe(gold))
            results = [
                ner.score(gold, predicted),
                ner.compare(gold, {"a": predicted, "b": predicted}),
                evaluate(gold, [model], output="run.json"),
                ner.explain("run.pred.jsonl"),
                extract(model, gold, "found.jsonl"),
            ]
        self.assertEqual(output.getvalue(), "")
        for result in results:
            self.assertTrue(json.loads(json.dumps(result.to_dict())))
            self.assertTrue(result.to_markdown())

    def test_an_option_is_a_flag_in_a_command_and_a_keyword_in_python(self):
        self.write_file("gold.jsonl", [make_trip_rows(1)[0] | {"text": "John"}])
        self.assert_fails("use --bad-spans drop", "evaluate", "--dataset", "gold.jsonl")
        with self.assertRaisesRegex(ner.InputError, 'use bad_spans="drop"'):
            ner.load_dataset("gold.jsonl")

"""ONNX export, the parity gate, and damaged packages."""

import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.adapters.onnx.package import Package
from ner_demo.onnx_check import ParityGate, QuantizationConfig, check_export, graphs
from ner_demo.onnx_check.gate import count_spans
from ner_demo.onnx_check.quantizer import Quantizer
from ner_demo.runs import Settings
from tests import checkpoints
from tests.support import (
    TempDirectoryTestCase,
    build_environment,
    make_document_row,
    make_trip_rows,
    needs_models,
    needs_modules,
    read_json,
)


def create_prediction(row):
    spans = [ner.Span(span["start"], span["end"], "", span["label"]) for span in row["entities"]]
    return ner.Prediction(spans, document_id=row["document_id"])


class GateCriteria(TempDirectoryTestCase):
    def describe_failures(self, gate, missed_ids):
        """Return the failures of a package that finds no span in the documents `missed_ids`."""
        gold = [
            *make_trip_rows(400),
            make_document_row("x", "NASA and BBC", ("NASA", "org"), ("BBC", "org")),
        ]
        package_rows = [
            row | {"entities": []} if row["document_id"] in missed_ids else row for row in gold
        ]
        reference, package = (
            (ner.score(gold, rows), count_spans(map(create_prediction, rows)))
            for rows in (gold, package_rows)
        )
        return " ".join(gate.failures(reference, package))

    def test_any_disagreement_fails_unless_a_tolerance_is_set(self):
        exact_gate = ParityGate()
        self.assertEqual(self.describe_failures(exact_gate, []), "")
        self.assertIn(
            "disagrees with PyTorch on 2 spans", self.describe_failures(exact_gate, ["1"])
        )
        tolerant_gate = ParityGate(max_f1_drop=0.005)
        self.assertEqual(self.describe_failures(tolerant_gate, ["1"]), "")
        self.assertIn(
            "F1 drops by 0.0113", self.describe_failures(tolerant_gate, list("123456789"))
        )

    def test_a_collapsed_label_fails_under_any_tolerance(self):
        self.assertEqual(
            self.describe_failures(ParityGate(max_f1_drop=1), ["x"]),
            "recall of org collapses, from 2 matches to 0",
        )


@needs_modules("onnx")
class TopologicalSort(TempDirectoryTestCase):
    def test_a_node_is_moved_after_the_values_that_its_subgraph_captures(self):
        import onnx

        model = onnx.parser.parse_model(
            """<ir_version: 9, opset_import: ["": 19]> g (bool c, float[1] x) => (float[1] y) {
                y = If (c) <then_branch = t () => (float[1] a) { a = Neg(late) },
                            else_branch = e () => (float[1] b) { b = Neg(x) }>
                late = Relu(x)
            }"""
        )
        with self.assertRaises(onnx.checker.ValidationError):
            onnx.checker.check_model(model)
        model = graphs.sort_and_prune(model)
        onnx.checker.check_model(model)
        self.assertEqual([node.op_type for node in model.graph.node], ["Relu", "If"])


@needs_models("onnx", "onnxruntime", "gliner", "accelerate")
class Packages(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.gold = self.write_file("gold.jsonl", make_trip_rows(5, 200))

    def build_command(self, model="gliner"):
        flags = [
            "--model",
            checkpoints.resolve_model_name(model),
            "--dataset",
            self.gold,
            "--output",
            "out",
        ]
        return ["onnx_check", *flags]

    def prepare_reuse_command(self, model="gliner"):
        """Copy exported packages to `out`, and return the command line that checks them again."""
        shutil.copytree(checkpoints.build_onnx_packages(model), "out")
        return [*self.build_command(model), "--reuse"]

    def clamp_int8_logits(self):
        """Simulate saturation on a CPU without VNNI: the package runs, but finds no entity."""
        import onnx

        manifest = Package.from_directory(Path("out/int8")).manifest
        model = onnx.load("out/int8/model.onnx")
        logits_node = next(node for node in model.graph.node if "logits" in node.output)
        logits_node.output[0] = "unclamped"
        model.graph.initializer.append(onnx.helper.make_tensor("ceiling", 1, [], [-50.0]))
        model.graph.node.append(onnx.helper.make_node("Min", ["unclamped", "ceiling"], ["logits"]))
        onnx.save(model, "out/int8/model.onnx")
        Package.write_manifest(Path("out/int8"), manifest)

    def test_a_valid_export_passes_and_records_its_verdict(self):
        self.assert_succeeds(*self.prepare_reuse_command())
        comparison = read_json("out/comparison.json")
        self.assertEqual(
            [system["name"] for system in comparison["systems"]], ["pytorch", "fp32", "int8"]
        )
        self.assertLess(
            comparison["packages"]["int8"]["bytes"], comparison["packages"]["fp32"]["bytes"]
        )
        self.assertEqual(read_json("out/int8/package.json")["verdict"]["verdict"], "passed")
        self.assert_fails("out exists", *self.build_command())

    def test_reuse_defaults_to_the_tolerance_of_the_last_check(self):
        command_line = self.prepare_reuse_command()
        self.assert_succeeds(*command_line, "--max-f1-drop", 0.25)
        self.assert_succeeds(*command_line)
        self.assertEqual(read_json("out/int8/package.json")["verdict"]["gate"]["max_f1_drop"], 0.25)
        self.assert_fails("local folder. Name it with --model", command_line[0], *command_line[3:])

    def test_a_package_that_finds_nothing_fails_lists_its_misses_and_cannot_be_loaded(self):
        command_line = self.prepare_reuse_command()
        self.clamp_int8_logits()
        self.assert_fails(
            "int8 FAILED.*finds no entity at all", *command_line, "--max-f1-drop", 1, status=1
        )
        disagreements = read_json("out/comparison.json")["packages"]["int8"]["disagreements"]
        self.assertEqual([span["only_in"] for span in disagreements], ["pytorch"] * 10)
        with self.assertRaisesRegex(ner.InputError, "doesn't work on this machine"):
            ner.load_model("onnx:out/int8")

    def test_a_saturating_recipe_requires_a_check_on_a_compatible_cpu(self):
        command_line = self.prepare_reuse_command()
        package = Package.from_directory(Path("out/int8"))
        package.manifest.recipe["may_saturate"] = True
        package.manifest.verdict["cpu"] = {"name": "Xeon", "instruction_sets": ["avx512_vnni"]}
        package.save()

        def simulate_cpu(*instruction_sets):
            cpu = {"name": "test", "instruction_sets": list(instruction_sets)}
            return mock.patch("ner_demo.adapters.onnx.describe_cpu", return_value=cpu)

        for instruction_set in ("avx_vnni", "asimd"):
            with simulate_cpu(instruction_set):
                ner.load_model("onnx:out/int8")
        with simulate_cpu("avx2"), self.assertRaisesRegex(ner.InputError, "Xeon.*--reuse"):
            ner.load_model("onnx:out/int8")
        self.assert_succeeds(*command_line)
        ner.load_model("onnx:out/int8")

    def test_a_gpu_provider_that_fails_never_falls_back_to_the_cpu(self):
        import onnxruntime

        name = f"onnx:{checkpoints.build_onnx_packages('gliner') / 'fp32'}"
        # As with onnxruntime-gpu on a machine without CUDA: listed, but dropped from the session.
        providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
        with (
            mock.patch("onnxruntime.get_available_providers", return_value=providers),
            mock.patch("onnxruntime.InferenceSession", wraps=onnxruntime.InferenceSession) as spy,
            warnings.catch_warnings(action="ignore"),
            self.assertRaisesRegex(ner.InputError, "couldn't use.*cuda.*didn't start"),
        ):
            ner.load_model(name, device="cuda")
        self.assertEqual(spy.call_args.kwargs["enable_fallback"], 0)

    def test_a_reference_that_finds_nothing_is_inconclusive(self):
        self.assert_fails("Inconclusive", *self.prepare_reuse_command(), "--threshold", 1, status=1)
        self.assertEqual(read_json("out/comparison.json")["verdict"], "inconclusive")

    def test_the_error_for_a_missing_or_corrupt_file_names_it(self):
        command_line = self.prepare_reuse_command()
        for name in ("model.onnx", "tokenizer.json", "gliner_config.json", "package.json"):
            path = Path("out", "int8", name)
            original_bytes = path.read_bytes()
            for damage_file in (lambda: path.write_bytes(original_bytes[:100]), path.unlink):  # noqa: B023
                damage_file()
                self.assert_fails(f"int8.{name}", *command_line)
                with self.assertRaisesRegex(ner.InputError, f"int8.{name}"):
                    ner.load_model("onnx:out/int8")
            path.write_bytes(original_bytes)

    def test_an_external_weight_file_must_exist_and_be_complete(self):
        import onnx

        command_line = self.prepare_reuse_command()
        path = "out/fp32/model.onnx"
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
        Path("out/fp32/weights.bin").write_bytes(b"short")
        self.assert_fails("weights.bin is damaged", *command_line)
        Path("out/fp32/weights.bin").unlink()
        self.assert_fails("weights.bin is missing", *command_line)

    def test_deberta_and_bi_encoders_export_with_the_same_spans(self):
        self.write_file(
            "gold.jsonl",
            [
                *make_trip_rows(12),
                make_document_row("long", "Mary left Lima , " * 20, ("Mary", "person")),
            ],
        )
        for model in ("deberta", "bi"):
            settings = Settings(threshold=0.06 if model == "deberta" else 0.5)
            parity = check_export(
                ner.load_dataset(self.gold),
                model,
                checkpoints.resolve_model_name(model),
                settings=settings,
                execution=ner.runs.Execution("auto"),
            )
            self.assertEqual(parity.verdict("fp32"), "passed", parity)

    def test_every_kind_of_recipe_builds_and_works(self):
        fp32_package = Package.from_directory(checkpoints.build_onnx_packages("gliner") / "fp32")
        adapter = ner.load_model(checkpoints.resolve_model_name("gliner")).adapter
        quantizer = Quantizer(
            fp32_package,
            [
                adapter.build_onnx_inputs(row["text"], checkpoints.LABELS)
                for row in make_trip_rows(8)
            ],
        )
        default_size = quantizer.build_package(QuantizationConfig(), Path("default")).size_bytes
        for name, changes in {
            "blocks": {"weights": "blocks"},
            "unsigned": {"weights": "unsigned", "per_channel": False, "smoothing": False},
            "static": {"static": True, "fuse": False},
            "embeddings": {"embeddings": True},
            "keep_fp32": {"keep_fp32": 4},
        }.items():
            recipe = replace(QuantizationConfig(), **changes)
            size = quantizer.build_package(recipe, Path(name)).size_bytes
            self.assertLess(size, fp32_package.size_bytes, name)
            self.assertEqual(size < 0.7 * default_size, name == "embeddings", name)
            (predicted_spans,) = ner.load_model(f"onnx:{name}").extract(
                [make_trip_rows(1)[0]["text"]], checkpoints.LABELS
            )
            self.assertEqual([span.text for span in predicted_spans], ["John", "Lima"], name)

    def test_tuning_excludes_the_texts_of_the_checked_dataset(self):
        development = self.write_file("dev.jsonl", make_trip_rows(8, 203))
        result = self.assert_succeeds(*self.build_command(), "--tune", development)
        self.assertIn("6 documents of dev.jsonl, leaving out 2 texts", result.unwrapped_output)
        tuning = read_json("out/comparison.json")["tuning"]
        self.assertTrue(all(trial["bytes"] for trial in tuning["trials"]), tuning)
        self.assertLessEqual(
            tuning["chosen"].items(), read_json("out/int8/package.json")["recipe"].items()
        )

    def test_a_classifier_package_runs_without_torch(self):
        name = f"onnx:{checkpoints.build_onnx_packages('classifier') / 'int8'}"
        code = (
            "import sys; sys.modules.update(torch=None, transformers=None, onnx=None)\n"
            f"import ner_demo; model = ner_demo.load_model({name!r})\n"
            "print(model.extract(['Ada Lovelace lived in London.'], ['LOC'])[0][0].text)"
        )
        self.assertEqual(
            subprocess.check_output([sys.executable, "-c", code], env=build_environment()).strip(),
            b"London",
        )

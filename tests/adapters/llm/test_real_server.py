"""One run against a real OpenAI-compatible server: llama.cpp on loopback, with SmolLM2."""

import shutil
import unittest

from scripts.serve_smol import serve_model
from tests import checkpoints
from tests.support import (
    TempDirectoryTestCase,
    needs_data,
    needs_models,
    read_json,
    read_prediction_records,
    run_cli,
)


@needs_data
@needs_models("openai", "gguf", "gliner", "accelerate")
@unittest.skipUnless(shutil.which("llama-server"), "needs llama-server")
class RealServerTest(TempDirectoryTestCase):
    def test_four_backends_are_scored_in_one_run(self):
        models = ["rules", "encoder", checkpoints.resolve_model_name("gliner"), "llm"]
        with serve_model() as url:
            flags = ["--self-hosted", url, "--temperature", 0, "--max-output-tokens", 40]
            flags += ["--warmups", 0, "--dataset", "wikigold", "--limit", 2]
            flags += ["--invalid-spans", "fp", "--output", "out.json"]
            result = run_cli("evaluate", "--models", *models, *flags)
        # A model this small may keep generating until it reaches the output limit.
        self.assertIn(result.status, (0, 1), result.stderr)
        self.assertEqual([system["name"] for system in read_json("out.json")["systems"]], models)
        llm_records = [
            line for line in read_prediction_records("out.pred.jsonl") if line["system"] == "llm"
        ]
        self.assertEqual(len(llm_records), 2)
        for record in llm_records:
            usage = record["usage"]
            self.assertGreater(usage["input_tokens"], 100)
            self.assertRegex(usage["content"], r'^\s*{\s*"entities"')
            self.assertEqual(record["status"] == "ok", usage["finish_reason"] == "stop")

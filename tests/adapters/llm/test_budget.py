"""A paid model's budget, which lasts for the lifetime of the model."""

import os
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.adapters.llm.ledger import Ledger
from ner_demo.runs import evaluate
from tests.adapters.llm.test_llm import PAID_FLAGS, REPLY_COST, ChatServerTestCase
from tests.support import build_command_line, build_environment, make_trip_rows, needs_modules


@needs_modules("openai", "dotenv")
class BudgetTest(ChatServerTestCase):
    def load_gold(self, document_count, first_id=0):
        return ner.load_dataset(
            self.write_file("gold.jsonl", make_trip_rows(document_count, first_id))
        )

    def test_max_cost_holds_across_calls_and_outputs(self):
        for output_template in (None, "{}.json", "same.json"):
            server = self.start_server()
            model = ner.load_model("llm", allow_paid=True, max_cost=0.02)
            for index in range(12):
                output = output_template.format(index) if output_template else None
                evaluate(self.load_gold(3, 3 * index), [model], output=output)
            self.assertTrue(0.005 < len(server.requests) * REPLY_COST <= 0.02, len(server.requests))

    def test_model_works_after_ledger_is_closed_and_reuses_replies(self):
        server = self.start_server()
        gold = self.load_gold(2)
        model = ner.load_model("llm", allow_paid=True)
        evaluate(gold, [model], output="first.json")
        self.assertEqual(model.extract(["To Rio"], ["location"])[0][0].text, "Rio")
        evaluate(gold, [model], output="second.json")
        # The second ledger got the replies too, so a new model finds them there.
        evaluate(gold, [ner.load_model("llm", allow_paid=True)], output="second.json")
        self.assertEqual(len(server.requests), 3)

    def test_unrelated_file_at_ledger_path_is_not_overwritten(self):
        server = self.start_server()
        unrelated_path = self.write_file("out.paid.jsonl", '{"unrelated": 1}')
        self.assertEqual(self.run_evaluate(make_trip_rows(2), *PAID_FLAGS).status, 2)
        self.assertEqual((unrelated_path.read_text(), server.requests), ('{"unrelated": 1}', []))

    def test_invalid_api_key_stops_run_immediately_at_no_cost(self):
        server = self.start_server(lambda *_: (401, {"error": {"message": "Incorrect API key"}}))
        flags = [*PAID_FLAGS, "--max-cost", 0.02, "--concurrency", 1]
        result = self.run_evaluate(make_trip_rows(20), *flags)
        self.assertEqual((result.status, len(server.requests)), (2, 1))
        server.reply_callback = lambda *_: None
        self.assertIn("$0.0000 is spent", self.run_evaluate(make_trip_rows(2), *flags).stderr)

    @needs_modules("litellm")
    def test_missing_api_key_or_endpoint_stops_run_and_spends_nothing(self):
        base_variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GEMINI", "GOOGLE", "AZ"))
        }
        for model, extra_variables, missing_variable in (
            ("llm:gemini/gemini-2.5-flash", {}, "GEMINI_API_KEY"),
            ("llm:azure/gpt-4o", {"AZURE_API_KEY": "key"}, "AZURE_API_BASE"),
        ):
            variables = base_variables | extra_variables
            with self.subTest(model), mock.patch.dict(os.environ, variables, clear=True):
                flags = ["--models", model, "--allow-paid", "--max-cost", 1]
                result = self.run_evaluate(make_trip_rows(20), *flags)
                self.assertNotEqual(result.status, 0)
                self.assertIn(missing_variable, result.unwrapped_output)
                ledger = Ledger(Path("out.paid.jsonl"))
                ledger.open_file()
                ledger.close_file()
                self.assertAlmostEqual(ledger.spent, 0, places=12)

    @unittest.skipIf(sys.platform == "win32", "needs POSIX")
    def test_first_interrupt_reports_pending_requests_and_second_exits(self):
        release_event = threading.Event()
        self.addCleanup(release_event.set)
        server = self.start_server(lambda *_: release_event.wait(120) and None)
        gold_path = self.write_file("gold.jsonl", make_trip_rows(9))
        job = ["evaluate", "--dataset", gold_path, *PAID_FLAGS, "--max-cost", 1]
        with subprocess.Popen(
            build_command_line(*job, "--concurrency", 4, "--output", "out.json"),
            env=build_environment(),
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while server.active_request_count < 4 and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            self.assertTrue(any(b"the 4 calls under way" in line for line in process.stderr))
            process.send_signal(signal.SIGINT)
            self.assertEqual((process.wait(), server.active_request_count), (130, 4))
        self.assertEqual(len(server.requests), 4)

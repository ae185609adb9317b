"""LLMs, through the real SDKs against a server on loopback."""

import json
import os
import time
from unittest import mock

import ner_demo as ner
from tests.chat import (
    FAKE_API_KEY,
    MockChatServer,
    annotate_request,
    make_completion,
    make_entity_completion,
)
from tests.support import (
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_modules,
    read_json,
    read_json_lines,
    read_prediction_records,
    run_cli,
    to_span_keys,
)

PAID_FLAGS = ["--models", "llm", "--allow-paid"]
#: The cost of 1,000 input and 100 output tokens, at the pin's prices.
REPLY_COST = 0.0012


class ChatServerTestCase(TempDirectoryTestCase):
    def start_server(self, *arguments, **options):
        return self.enterContext(MockChatServer(*arguments, **options))

    def run_evaluate(self, gold, *flags):
        job = ["evaluate", "--dataset", self.write_file("gold.jsonl", gold), "--output", "out.json"]
        return run_cli(*job, *flags)

    @property
    def stored_system(self):
        return read_json("out.json")["systems"][0]


@needs_modules("openai", "dotenv")
class AnswerTest(ChatServerTestCase):
    def test_repeated_mention_gives_two_spans_in_both_formats(self):
        server = self.start_server()
        for answer_format in ("words", "offsets"):
            model = ner.load_model("llm", allow_paid=True, answer_format=answer_format)
            self.assertEqual(
                to_span_keys(model.extract(["Rio, then Rio"], ["LOC"])),
                [[(0, 3, "LOC"), (10, 13, "LOC")]],
            )
        schema = server.requests[0]["response_format"]["json_schema"]
        self.assertTrue(schema["strict"])
        self.assertEqual(
            schema["schema"]["properties"]["entities"]["items"]["properties"]["label"]["enum"],
            ["location"],
        )

    def test_invalid_spans_are_rejected_with_reasons_and_not_moved(self):
        valid_entity = {"first_word": 0, "last_word": 0, "text": "John", "label": "person"}
        changes = [{}, {"text": "Lima"}, {"last_word": 99}, {"label": "pet"}]
        invalid_entities = [valid_entity | change for change in changes]
        self.start_server(lambda *_: make_entity_completion(valid_entity, *invalid_entities))
        self.assertEqual(self.run_evaluate(make_trip_rows(1), *PAID_FLAGS).status, 1)
        (record,) = read_prediction_records("out.pred.jsonl")
        self.assertEqual(
            [span["reason"] for span in record["rejected"]],
            ["duplicate", "text", "offsets", "label"],
        )
        self.assertIsNone(self.stored_system["score"]["headline"])
        self.assertEqual(
            self.run_evaluate(make_trip_rows(1), *PAID_FLAGS, "--invalid-spans", "fp").status, 0
        )
        micro = self.stored_system["score"]["micro"]
        self.assertEqual((micro["tp"], micro["fp"], micro["fn"]), (1, 4, 1))

    def test_invalid_reply_fails_keeps_usage_and_is_not_reused(self):
        replies = [
            make_completion('{"entities": []}', "length"),
            make_completion(None, refusal="No."),
            make_completion("Sure! Here:"),
            make_completion('{"entities": null}'),
        ]
        server = self.start_server(
            lambda _, request_number: replies[request_number - 1] if request_number <= 4 else None
        )
        self.assertEqual(self.run_evaluate(make_trip_rows(4), *PAID_FLAGS).status, 1)
        for record in read_prediction_records("out.pred.jsonl"):
            self.assertEqual((record["status"], record["usage"]["output_tokens"]), ("error", 100))
        self.assertEqual(self.run_evaluate(make_trip_rows(4), *PAID_FLAGS).status, 0)
        self.assertEqual(len(server.requests), 8)

    def test_request_and_reply_are_recorded(self):
        server = self.start_server()
        guidelines_path = self.write_file("rules.txt", "Pets are people.")
        self.run_evaluate(make_trip_rows(1), *PAID_FLAGS, "--guidelines", guidelines_path)
        usage = read_prediction_records("out.pred.jsonl")[0]["usage"]
        self.assertEqual(usage["request"], server.requests[0])
        self.assertFalse({"max_tokens", "temperature"} & set(usage["request"]))
        self.assertIn("Pets are people.", usage["request"]["messages"][0]["content"])
        reply_fields = [
            usage[name]
            for name in ("requested_model", "returned_model", "response_id", "finish_reason")
        ]
        self.assertEqual(reply_fields, ["gpt-5.4-mini", "returned-model", "chatcmpl-1", "stop"])
        self.assertAlmostEqual(self.stored_system["usage"]["cost"], REPLY_COST)

    def test_falls_back_to_max_tokens_parameter(self):
        error_response = (400, {"error": {"message": "Unknown field max_completion_tokens"}})
        server = self.start_server(
            lambda request, _: error_response if "max_completion_tokens" in request else None
        )
        flags = ["--models", "llm", "--self-hosted", server.url, "--warmups", 0]
        self.assertEqual(self.run_evaluate(make_trip_rows(3), *flags).status, 0)
        self.assertEqual(len(server.requests), 4)
        self.assertEqual(
            read_prediction_records("out.pred.jsonl")[0]["usage"]["request"]["max_tokens"], 2048
        )


@needs_modules("openai", "dotenv")
class SpendingTest(ChatServerTestCase):
    def test_nothing_is_sent_without_permission_or_above_limits(self):
        server = self.start_server()
        for gold, flags, message in (
            (make_trip_rows(1), ["--models", "llm"], "--allow-paid"),
            (make_trip_rows(1), ["--models", "llm", "--max-cost", 1], "--allow-paid"),
            (make_trip_rows(33), PAID_FLAGS, "has 33 documents"),
            (
                [make_document_row(1, "Lima " * 801, ("Lima", "location"))],
                PAID_FLAGS,
                "4,005 characters",
            ),
            (make_trip_rows(1), [*PAID_FLAGS, "--repeats", 2], "2 repetitions"),
            (
                make_trip_rows(1),
                ["--models", "llm:unlisted", "--allow-paid", "--max-cost", 1],
                "price of unlisted is unknown",
            ),
        ):
            result = self.run_evaluate(gold, *flags)
            self.assertEqual(result.status, 2)
            self.assertIn(message, result.stderr)
        self.assertEqual(server.requests, [])

    def test_limits_are_reported_and_paid_model_skips_warmup(self):
        server = self.start_server()
        self.assertIn(
            "capped at 32 documents of 4,000 characters",
            self.run_evaluate(make_trip_rows(2), *PAID_FLAGS).stderr,
        )
        self.assertEqual(len(server.requests), 2)

    def test_rerun_sends_only_failed_request(self):
        for is_paid in (True, False):
            with MockChatServer(
                lambda _, request_number: (500, {}) if request_number == 3 else None
            ) as server:
                flags = PAID_FLAGS
                if not is_paid:
                    flags = ["--models", "llm", "--self-hosted", server.url]
                    flags += ["--warmups", 0, "--resume"]
                statuses = [self.run_evaluate(make_trip_rows(4), *flags).status for _ in range(2)]
                self.assertEqual(statuses, [1, 0])
                self.assertEqual(server.texts[4:], [make_trip_rows(4)[2]["text"]])

    def test_rerun_reuses_replies_but_new_repetition_does_not(self):
        server = self.start_server()
        flags = [*PAID_FLAGS, "--max-cost", 1]
        self.run_evaluate(make_trip_rows(5), *flags, "--limit", 3)
        rerun_flags = ["--fresh", "--batch-size", "auto", "--threshold", 0.2]
        self.run_evaluate(make_trip_rows(5), *flags, *rerun_flags)
        self.assertEqual(len(server.requests), 5)
        self.run_evaluate(make_trip_rows(5), *flags, "--repeats", 2)
        self.assertEqual(len(server.requests), 10)

    def test_max_cost_holds_under_concurrency_and_across_reruns(self):
        max_usage = {"prompt_tokens": 900, "completion_tokens": 2048}
        server = self.start_server(
            lambda request, _: (
                make_entity_completion(*annotate_request(request)) | {"usage": max_usage}
            ),
            0.05,
        )
        for _ in range(2):
            result = self.run_evaluate(make_trip_rows(60), *PAID_FLAGS, "--max-cost", 0.2)
            self.assertEqual(result.status, 1)
            self.assertIn("passes --max-cost 0.2", result.unwrapped_output)
            self.assertTrue(0.18 < len(server.requests) * (900 * 0.75 + 2048 * 4.5) / 1e6 <= 0.2)
        self.assertGreater(server.max_active_request_count, 4)

    def test_reservation_is_on_disk_before_request_is_sent(self):
        last_ledger_lines = []
        self.start_server(
            lambda *_: last_ledger_lines.append(
                read_json_lines(self.temp_directory / "out.paid.jsonl")[-1]
            )
        )
        self.run_evaluate(make_trip_rows(1), *PAID_FLAGS, "--max-cost", 1)
        self.assertGreater(last_ledger_lines[0]["reserved"], 2048 * 4.5e-6)

    def test_higher_output_limit_resends_only_truncated_replies(self):
        server = self.start_server(
            lambda _, request_number: (
                make_completion("{", "length") if request_number == 2 else None
            )
        )
        for extra_flags in ([], ["--max-output-tokens", 4000, "--fresh"]):
            self.run_evaluate(make_trip_rows(3), *PAID_FLAGS, "--max-cost", 1, *extra_flags)
        self.assertEqual(len(server.requests), 4)

    def test_connection_failure_costs_nothing(self):
        with MockChatServer() as stopped_server:
            pass
        flags = [*PAID_FLAGS, "--max-cost", 1, "--retries", 0]
        with mock.patch.dict(os.environ, stopped_server.environment):
            self.run_evaluate(make_trip_rows(3), *flags)
        self.assertEqual(
            [line["cost"] for line in read_json_lines("out.paid.jsonl") if "cost" in line], [0] * 3
        )

    def test_backoff_honours_retry_after(self):
        server = self.start_server(
            lambda _, request_number: (
                (429, {}, {"Retry-After": "7"}) if request_number < 3 else None
            )
        )
        with mock.patch("ner_demo.adapters.llm.retries.time", wraps=time) as clock:
            clock.sleep = mock.Mock()
            self.assertEqual(
                self.run_evaluate(make_trip_rows(1), *PAID_FLAGS, "--max-cost", 1).status, 0
            )
        self.assertEqual(
            (clock.sleep.call_args_list, len(server.requests)), ([mock.call(7.0)] * 2, 3)
        )

    def test_unknown_price_gives_unknown_cost(self):
        self.start_server()
        result = self.run_evaluate(make_trip_rows(1), "--models", "llm:unlisted", "--allow-paid")
        self.assertIn("at an unknown cost", result.unwrapped_output)
        self.assertIsNone(self.stored_system["usage"]["cost"])


@needs_modules("openai", "dotenv")
class ApiKeyTest(ChatServerTestCase):
    def test_echoed_api_key_is_redacted_from_files_and_output(self):
        self.start_server(lambda *_: (401, {"error": {"message": f"Incorrect key {FAKE_API_KEY}"}}))
        result = self.run_evaluate(make_trip_rows(1), *PAID_FLAGS)
        self.assertIn("Incorrect key [hidden]", result.unwrapped_output)
        self.assertNotIn(
            FAKE_API_KEY, "".join(path.read_text() for path in self.temp_directory.iterdir())
        )

    @needs_modules("litellm")
    def test_self_hosted_server_receives_no_openai_credentials(self):
        server = self.start_server()
        with mock.patch.dict(
            os.environ, OPENAI_ORG_ID="org-mine", OPENAI_CUSTOM_HEADERS="X-Mine: org-mine"
        ):
            for name in ("llm", "llm:openai/small", "llm:org/small"):
                ner.load_model(name, self_hosted=server.url).extract(["Lima"], ["location"])
        self.assertEqual(
            [request["model"] for request in server.requests],
            ["local/model", "openai/small", "org/small"],
        )
        self.assertNotRegex(json.dumps(server.headers), f"{FAKE_API_KEY}|org-mine")

    def test_env_file_is_loaded_only_for_paid_model(self):
        server = self.start_server()
        del os.environ["OPENAI_API_KEY"]
        self.write_file(".env", "\ufeffOPENAI_API_KEY=sk-from-the-file\r\n")
        ner.load_model("llm", self_hosted=server.url)
        self.assertNotIn("OPENAI_API_KEY", os.environ)
        ner.load_model("llm", allow_paid=True).extract(["Lima"], ["location"])
        self.assertIn("Bearer sk-from-the-file", server.headers[-1].values())


@needs_modules("litellm", "dotenv")
class LiteLlmTest(ChatServerTestCase):
    def test_anthropic_protocol_is_used_and_priced_from_bundled_map(self):
        def build_anthropic_reply(request, _):
            answer = {"entities": annotate_request(request)}
            block = {"type": "text", "text": json.dumps(answer)}
            if "tools" in request:
                block = {
                    "type": "tool_use",
                    "id": "1",
                    "name": request["tools"][0]["name"],
                    "input": answer,
                }
            usage = {"input_tokens": 1000, "output_tokens": 100}
            return {
                "id": "msg_1",
                "type": "message",
                "role": "assistant",
                "model": request["model"],
                "content": [block],
                "stop_reason": "tool_use" if "tools" in request else "end_turn",
                "usage": usage,
            }

        self.start_server(build_anthropic_reply)
        result = self.run_evaluate(
            make_trip_rows(2), "--models", "llm:anthropic/claude-haiku-4-5", "--allow-paid"
        )
        self.assertEqual(result.status, 0, result.unwrapped_output)
        self.assertEqual(self.stored_system["score"]["headline"]["f1"], 1)
        self.assertAlmostEqual(self.stored_system["usage"]["cost"], 2 * 0.0015)

    def test_litellm_retries_are_disabled(self):
        server = self.start_server(lambda *_: (503, {"error": {"message": "busy"}}))
        result = self.run_evaluate(
            make_trip_rows(1), "--models", "llm:openai/gpt-4o-mini", "--allow-paid"
        )
        self.assertEqual(result.status, 1)
        self.assertEqual(len(server.requests), 1)

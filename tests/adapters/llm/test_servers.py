"""The behaviour of real chat servers, imitated on loopback, and alignment and few-shot options."""

import json
import os
import time
from unittest import mock

import ner_demo as ner
from tests.chat import annotate_request, make_completion, make_entity_completion
from tests.support import (
    make_document_row,
    make_trip_rows,
    needs_modules,
    read_prediction_records,
    to_span_keys,
)

from .test_llm import PAID_FLAGS, ChatServerTestCase

#: One model name for each transport: the OpenAI SDK, and LiteLLM.
TRANSPORT_MODELS = ("llm:gpt-4o-mini", "llm:openai/gpt-4o-mini")


def build_error(status, message, code=None, **headers):
    return status, {"error": {"message": message, "code": code}}, headers


@needs_modules("openai", "dotenv", "litellm")
class ServerReplyTest(ChatServerTestCase):
    def test_json_is_parsed_from_wrapped_content(self):
        draft = '{"entities": []}'
        for wrap, finish_reason in (
            (lambda answer: f"<think>Perhaps {draft}?</think>\n{answer}", "stop"),
            (lambda answer: f"Perhaps {draft}.</think>{answer}", "stop"),
            (lambda answer: f"Here it is:\n```json\n{answer}\n```", "stop"),
            (
                lambda answer: [
                    {"type": "thinking", "thinking": draft},
                    {"type": "text", "text": answer},
                ],
                "stop",
            ),
            (str, "eos"),
            (str, "eos_token"),
        ):

            def build_reply(request, _, wrap=wrap, finish_reason=finish_reason):
                answer = json.dumps({"entities": annotate_request(request)})
                return make_completion(wrap(answer), finish_reason)

            self.start_server(build_reply)
            for name in TRANSPORT_MODELS:
                with self.subTest(name, reply=wrap("JSON"), finish_reason=finish_reason):
                    model = ner.load_model(name, allow_paid=True)
                    self.assertEqual(
                        to_span_keys(model.extract(["to Lima"], ["location"])),
                        [[(3, 7, "location")]],
                    )

    def test_falls_back_to_json_mode_without_schema_support(self):
        def build_reply(request, _):
            if request["response_format"]["type"] == "json_schema":
                return build_error(400, "This response_format type is unavailable now")

        for name in TRANSPORT_MODELS:
            server = self.start_server(build_reply)
            result = self.run_evaluate(
                make_trip_rows(3, len(name)), "--models", name, "--allow-paid"
            )
            self.assertIn("refused json_schema", result.unwrapped_output)
            self.assertEqual((result.status, len(server.requests)), (0, 4))
            self.assertIn('"first_word"', server.requests[-1]["messages"][0]["content"])
            self.assertEqual(self.stored_system["usage"]["without_schema"], 3)

    def test_truncated_prompt_fails_and_suggested_flags_fix_it(self):
        def build_reply(request, _):
            token_count = min(2048, len(request["messages"][-1]["content"]) // 3)
            usage = {"prompt_tokens": token_count, "completion_tokens": 9}
            return make_entity_completion(*annotate_request(request)) | {"usage": usage}

        server = self.start_server(build_reply)
        flags = ["--models", "llm:m", "--self-hosted", server.url, "--warmups", 0]
        for word_count in (3_600, 1_200):
            gold = [make_document_row(1, "word " * word_count + "Lima", ("Lima", "location"))]
            result = self.run_evaluate(gold, *flags)
            self.assertRegex(
                result.unwrapped_output,
                "truncated.*--context-size 2048 with --windows and --max-output-tokens 512",
            )
        suggested_flags = ["--context-size", 2048, "--windows", "--max-output-tokens", 512]
        result = self.run_evaluate(gold, *flags, *suggested_flags)
        self.assertEqual((result.status, self.stored_system["score"]["headline"]["f1"]), (0, 1))

    def test_reasoning_that_exhausts_output_limit_fails_and_suggested_flags_fix_it(self):
        def build_reply(request, _):
            if (
                request.get("reasoning_effort") != "low"
                and request["max_completion_tokens"] < 9_000
            ):
                return make_completion(None, "length", reasoning_content="Hmm")

        self.start_server(build_reply)
        result = self.run_evaluate(make_trip_rows(1), *PAID_FLAGS)
        self.assertRegex(
            result.unwrapped_output,
            "thinking.*--reasoning-effort low.*--max-output-tokens 16000.*--max-cost",
        )
        for suggested_flags in (
            ["--reasoning-effort", "low"],
            ["--max-output-tokens", 16_000, "--max-cost", 1],
        ):
            self.assertEqual(
                self.run_evaluate(make_trip_rows(1), *PAID_FLAGS, *suggested_flags).status, 0
            )


@needs_modules("openai", "dotenv", "litellm")
class ProviderTest(ChatServerTestCase):
    def test_ollama_is_free_uses_its_base_url_and_gets_output_limit(self):
        server = self.start_server()
        paths = []
        server.RequestHandlerClass = type(
            "PathRecordingHandler",
            (server.RequestHandlerClass,),
            {"log_request": lambda handler, *_: paths.append(handler.path)},
        )
        with mock.patch.dict(os.environ, OLLAMA_API_BASE=server.url.removesuffix("/v1")):
            for url in (None, server.url, server.url.removesuffix("/v1")):
                model = ner.load_model("llm:ollama/qwen3:4b", self_hosted=url)
                model.extract(["Lima"], ["location"])
        self.assertEqual(paths, ["/v1/chat/completions"] * 3)
        self.assertEqual(
            {(request["model"], request["max_tokens"]) for request in server.requests},
            {("qwen3:4b", 2048)},
        )

    def test_self_hosted_openai_prefix_stays_in_model_name(self):
        server = self.start_server()
        model = ner.load_model("llm:openai/gpt-oss-20b", self_hosted=server.url)
        model.extract(["Lima"], ["location"])
        self.assertEqual(server.requests[0]["model"], "openai/gpt-oss-20b")

    def test_prices_match_litellm(self):
        from ner_demo.adapters.llm.transports import import_litellm

        for name in (
            "vertex_ai/gemini-2.5-flash",
            "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "ft:gpt-4o-mini-2024-07-18:acme::abc123",
            "azure/gpt-4o-mini",
        ):
            self.start_server()
            adapter = ner.load_model(f"llm:{name}", allow_paid=True, max_cost=1).adapter
            self.assertAlmostEqual(
                adapter._price.compute_cost(1000, 100),
                sum(import_litellm().cost_per_token(name, 1000, 100)),
            )
            self.assertGreater(adapter.max_input_length, 100_000)

    def test_retry_delay_is_read_from_header_or_body(self):
        details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}]
        for response in (
            build_error(429, "slow down", **{"retry-after-ms": "7000", "retry-after": "1"}),
            (429, {"error": {"message": "slow down", "details": details}}),
        ):
            self.start_server(
                lambda _, request_number, response=response: (
                    response if request_number == 1 else None
                )
            )
            with mock.patch("ner_demo.adapters.llm.retries.time", wraps=time) as clock:
                clock.sleep = mock.Mock()
                ner.load_model("llm", allow_paid=True, max_cost=1).extract(["Lima"], ["location"])
            clock.sleep.assert_called_once_with(7)

    def test_fatal_error_stops_run(self):
        for error_fields in (
            (401, "Incorrect API key"),
            (429, "You exceeded your current quota.", "insufficient_quota"),
            (400, "API key not valid. Please pass a valid API key."),
            (404, "The model does not exist"),
        ):
            for name in TRANSPORT_MODELS:
                response = build_error(*error_fields)
                server = self.start_server(lambda *_, response=response: response)
                flags = ["--models", name, "--allow-paid", "--max-cost", 5]
                result = self.run_evaluate(make_trip_rows(200), *flags)
                self.assertEqual(result.status, 2, result.unwrapped_output)
                self.assertLessEqual(len(server.requests), 16)


@needs_modules("openai", "dotenv")
class AlignmentAndExamplesTest(ChatServerTestCase):
    def test_misplaced_mention_is_moved_only_with_align_nearest(self):
        lima = {"text": "New Lima", "label": "location"}
        entities = [
            lima | {"first_word": 2, "last_word": 3},
            lima | {"first_word": 4, "last_word": 5},
            {"first_word": 0, "last_word": 0, "text": "Rome", "label": "location"},
        ]
        server = self.start_server(lambda *_: make_entity_completion(*entities))
        gold = [
            {
                "text": "to New Lima or New Lima",
                "entities": [[3, 11, "location"], [15, 23, "location"]],
            }
        ]
        flags = ["--models", "llm", "--self-hosted", server.url, "--invalid-spans", "fp"]
        self.run_evaluate(gold, *flags)
        self.assertEqual(self.stored_system["score"]["micro"]["tp"], 1)
        result = self.run_evaluate(gold, *flags, "--align", "nearest")
        self.assertIn("Moved 1 misplaced span", result.unwrapped_output)
        micro = self.stored_system["score"]["micro"]
        self.assertEqual(
            (micro["tp"], micro["fp"], self.stored_system["identity"]["align"]), (2, 1, "nearest")
        )

    def test_korean_mention_may_omit_its_particles(self):
        server = self.start_server(
            lambda *_: make_entity_completion(
                {"first_word": 0, "last_word": 0, "text": "서울", "label": "city"}
            )
        )
        spans = ner.load_model("llm", self_hosted=server.url).extract(["서울에서 왔다"], ["city"])
        self.assertEqual(to_span_keys(spans), [[(0, 2, "city")]])

    def test_examples_are_seeded_change_key_and_exclude_scored_texts(self):
        server = self.start_server()
        pool = self.write_file("pool.jsonl", make_trip_rows(12))
        flags = ["--models", "llm", "--self-hosted", server.url, "--examples", pool, "--shots"]

        def get_examples_and_key(*extra_flags):
            server.requests.clear()
            self.assertEqual(self.run_evaluate(make_trip_rows(6), *flags, *extra_flags).status, 0)
            (serialized_turns,) = {
                json.dumps(request["messages"][1:-1]) for request in server.requests
            }
            return json.loads(serialized_turns), read_prediction_records("out.pred.jsonl")[0]["key"]

        turns, key = get_examples_and_key(3)
        self.assertEqual(len(turns), 6)
        for question, answer in zip(turns[::2], turns[1::2], strict=True):
            self.assertIn(
                json.loads(question["content"])["text"],
                [row["text"] for row in make_trip_rows(6, 6)],
            )
            self.assertEqual(
                json.loads(answer["content"])["entities"],
                annotate_request({"messages": [question]}),
            )
        self.assertEqual(get_examples_and_key(3), (turns, key))
        reseeded_turns, reseeded_key = get_examples_and_key(3, "--seed", 1)
        self.assertNotEqual(reseeded_turns, turns)
        self.assertNotEqual(reseeded_key, key)
        self.assertIn(
            "has only 6 documents", self.run_evaluate(make_trip_rows(6), *flags, 7).unwrapped_output
        )

    def test_input_text_is_never_its_own_example(self):
        server = self.start_server()
        pool = ner.load_dataset(make_trip_rows(2))
        model = ner.load_model("llm", self_hosted=server.url, examples=pool, shots=1)
        model.extract(pool, pool.labels)
        for request in server.requests:
            self.assertNotEqual(request["messages"][1], request["messages"][-1])

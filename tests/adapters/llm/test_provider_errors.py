"""Errors and replies of real providers, gateways and chat templates, imitated on loopback."""

import json
from unittest import mock

import ner_demo as ner
from tests.chat import annotate_request, make_completion
from tests.support import make_trip_rows, needs_modules, to_span_keys

from .test_llm import ChatServerTestCase
from .test_servers import TRANSPORT_MODELS, build_error

LIMA_SPANS = [[(3, 7, "location")]]
LIMA_ENTITY = {"first_word": 1, "last_word": 1, "text": "Lima", "label": "location"}
ANSWER = json.dumps({"entities": [LIMA_ENTITY]})
EMPTY_ANSWER = '{"entities": []}'


def extract_locations(name, text="to Lima", **options):
    return to_span_keys(ner.load_model(name, **options).extract([text], ["location"]))


def fail_first_requests(count, response):
    return lambda _, request_number: response if request_number <= count else None


@needs_modules("openai", "dotenv", "litellm")
class ProviderErrorTest(ChatServerTestCase):
    def setUp(self):
        super().setUp()
        self.clock = self.enterContext(mock.patch("ner_demo.adapters.llm.retries.time"))

    def test_template_without_system_role_gets_instructions_as_user_message(self):
        for status, message in (
            (400, "System role not supported"),
            (500, "Conversation roles must alternate user/assistant/user/assistant/..."),
            (400, "Unsupported value: 'messages[0].role' does not support 'system' here."),
            (400, "Developer instruction is not enabled for models/gemma-3-27b-it"),
        ):

            def build_reply(request, _, error=build_error(status, message)):  # noqa: B008
                return error if request["messages"][0]["role"] == "system" else None

            for name in TRANSPORT_MODELS:
                with self.subTest(name, message=message):
                    server = self.start_server(build_reply)
                    model = ner.load_model(name, allow_paid=True)
                    spans = model.extract(["to Lima", "in Lima"], ["location"])
                    self.assertEqual(to_span_keys(spans), LIMA_SPANS * 2)
                    self.assertEqual(str(server.requests).count("in Lima"), 1)
                    first_messages, *_, last_messages = (
                        request["messages"] for request in server.requests
                    )
                    roles = [turn["role"] for turn in last_messages]
                    self.assertEqual(roles, ["user", "assistant", "user"])
                    self.assertEqual(last_messages[0]["content"], first_messages[0]["content"])

    def test_account_error_stops_run_with_remedy(self):
        for error, remedy in (
            (build_error(400, "You have reached your specified API usage limits."), "usage limits"),
            (build_error(400, "Billing hard limit", "billing_hard_limit_reached"), "credit"),
            ((403, {"error": {"type": "permission_error", "message": "No."}}), "permissions"),
            (build_error(400, "User location is not supported for the API use."), "region"),
            (build_error(403, "Not supported", "unsupported_country_region_territory"), "region"),
            ((200, {"error": {"code": 402, "message": "Add credits"}}), "credit"),
        ):
            for name in TRANSPORT_MODELS:
                with self.subTest(name, error=error):
                    server = self.start_server(lambda *_, error=error: error)
                    result = self.run_evaluate(make_trip_rows(5), "--models", name, "--allow-paid")
                    self.assertEqual((result.status, len(server.requests)), (2, 1))
                    self.assertRegex(result.unwrapped_output, f"was stopped: .* {remedy}")

    def test_moderation_error_fails_only_its_document(self):
        self.start_server(
            fail_first_requests(1, build_error(403, "Your input was flagged by moderation"))
        )
        model = ner.load_model("llm", allow_paid=True)
        statuses = [record.status for record in model.pipe(["a", "b"], ["location"])]
        self.assertEqual(statuses, ["error", "ok"])

    def test_busy_gateway_or_server_is_retried(self):
        failed_choice = make_completion(EMPTY_ANSWER)
        failed_choice["choices"][0]["error"] = {"code": 502, "message": "Provider disconnected"}
        for response in (
            (200, {"error": {"code": 429, "message": "Slow down"}}),
            (200, {"error": {"code": "503", "message": "No capacity"}}),
            (200, {"error": {"type": "overloaded_error", "message": "Try later"}}),
            failed_choice,
            build_error(524, "A timeout occurred"),
        ):
            for name in TRANSPORT_MODELS:
                with self.subTest(name, response=response):
                    server = self.start_server(fail_first_requests(2, response))
                    self.assertEqual(
                        extract_locations(name, allow_paid=True, max_cost=1), LIMA_SPANS
                    )
                    self.assertEqual(len(server.requests), 3)
            server = self.start_server(fail_first_requests(2, response))
            self.assertEqual(extract_locations("llm:m", self_hosted=server.url), LIMA_SPANS)

    def test_permanent_error_in_body_fails_with_its_message(self):
        server = self.start_server(lambda *_: {"error": {"code": 400, "message": "Bad image"}})
        for name in TRANSPORT_MODELS:
            with self.assertRaisesRegex(ner.InputError, "Bad image"):
                extract_locations(name, allow_paid=True, max_cost=1)
        self.assertEqual(len(server.requests), len(TRANSPORT_MODELS))

    def test_loading_model_is_polled_until_timeout(self):
        loading = build_error(503, "Loading model")
        server = self.start_server(fail_first_requests(20, loading))
        self.assertEqual(extract_locations("llm:m", self_hosted=server.url), LIMA_SPANS)
        server = self.start_server(lambda *_: loading)
        result = self.run_evaluate(
            make_trip_rows(3), "--models", "llm:m", "--self-hosted", server.url
        )
        self.assertEqual(result.status, 2)
        self.assertIn("still loading its model after 600 seconds", result.unwrapped_output)

    def test_model_list_is_polled_while_model_loads(self):
        server = self.start_server()
        responses = [build_error(503, "Loading model")] * 7

        class LoadingHandler(server.RequestHandlerClass):
            def do_GET(self):  # noqa: N802
                return self._send_json(*responses.pop()) if responses else super().do_GET()

        server.RequestHandlerClass = LoadingHandler
        self.assertEqual(extract_locations("llm", self_hosted=server.url), LIMA_SPANS)

    def test_claude_output_limit_exceeds_thinking_budget(self):
        def build_reply(request, _):
            if request["thinking"]["budget_tokens"] >= request["max_tokens"]:
                return build_error(
                    400, "`max_tokens` must be greater than `thinking.budget_tokens`"
                )
            text = json.dumps({"entities": annotate_request(request)})
            return {
                "id": "msg_1",
                "type": "message",
                "role": "assistant",
                "model": request["model"],
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 1000, "output_tokens": 100},
            }

        server = self.start_server(build_reply)
        name = "llm:anthropic/claude-haiku-4-5"
        for effort in ("minimal", "low", "medium", "high"):
            spans = extract_locations(name, allow_paid=True, reasoning_effort=effort)
            self.assertEqual(spans, LIMA_SPANS)
        limits = [request["max_tokens"] for request in server.requests]
        self.assertEqual(limits, [2048, 2048, 3072, 5120])
        # At $5 for a million output tokens, 2,048 tokens fit under `max_cost`, and 5,120 don't.
        with self.assertRaisesRegex(ner.InputError, "Not sent"):
            extract_locations(name, allow_paid=True, reasoning_effort="high", max_cost=0.02)


@needs_modules("openai", "dotenv", "litellm")
class ReplyFormatTest(ChatServerTestCase):
    def test_unambiguous_reply_is_parsed(self):
        for response in (
            make_completion(json.dumps([LIMA_ENTITY])),
            make_completion(f"Entities:\n```json\n{json.dumps([LIMA_ENTITY], indent=1)}\n```"),
            make_completion(f"{ANSWER}\n{ANSWER}"),
            make_completion(f'{{"note": "one place"}} {ANSWER}'),
            make_completion(f"{EMPTY_ANSWER}</think>{ANSWER}"),
            make_completion(f'{{"result": {ANSWER}}}'),
            make_completion(None, reasoning_content=ANSWER),
            make_completion("", reasoning_content=f"So the answer is {ANSWER}"),
        ):
            self.start_server(lambda *_, response=response: response)
            for name in TRANSPORT_MODELS:
                with self.subTest(name, message=response["choices"][0]["message"]):
                    self.assertEqual(extract_locations(name, allow_paid=True), LIMA_SPANS)

    def test_empty_array_means_no_entities(self):
        self.start_server(lambda *_: make_completion("```json\n[]\n```"))
        self.assertEqual(extract_locations("llm", allow_paid=True), [[]])

    def test_mention_may_contain_raw_newline(self):
        entity = '{"first_word": 1, "last_word": 2, "text": "New\nLima", "label": "location"}'
        self.start_server(lambda *_: make_completion(f'{{"entities": [{entity}]}}'))
        spans = extract_locations("llm", "to New\nLima", allow_paid=True)
        self.assertEqual(spans, [[(3, 11, "location")]])

    def test_ambiguous_reply_fails(self):
        for response in (
            make_completion(f"{EMPTY_ANSWER}\n{ANSWER}"),
            make_completion(f"{ANSWER} Or rather: {EMPTY_ANSWER}"),
            make_completion(f"{EMPTY_ANSWER} {json.dumps([LIMA_ENTITY])}"),
            make_completion(f"{EMPTY_ANSWER} {json.dumps(LIMA_ENTITY)}"),
            make_completion(f"{EMPTY_ANSWER} {ANSWER[:-9]}"),
            make_completion(f"{ANSWER[:-1]}, {EMPTY_ANSWER[1:]}"),
            make_completion(None, reasoning_content=f"Maybe {EMPTY_ANSWER}, or {ANSWER}"),
        ):
            self.start_server(lambda *_, response=response: response)
            with self.assertRaisesRegex(ner.InputError, "several different answers"):
                extract_locations("llm", allow_paid=True)

    def test_draft_in_unfinished_reasoning_is_not_an_answer(self):
        self.start_server(lambda *_: make_completion(None, "length", reasoning_content=ANSWER))
        with self.assertRaisesRegex(ner.InputError, "unfinished"):
            extract_locations("llm", allow_paid=True)

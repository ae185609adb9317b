"""A mock chat completion server on the loopback interface, for testing with the real SDKs."""

import json
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

FAKE_API_KEY = "sk-test-0123456789abcdef"
LABEL_BY_WORD = {
    **dict.fromkeys(("Rio", "Lima", "Paris", "Tokyo", "Berlin", "London", "Cambridge"), "location"),
    **dict.fromkeys(("John", "Mary", "Anna", "David"), "person"),
    **dict.fromkeys(("NVIDIA", "Arm", "SoftBank"), "organization"),
}


def make_completion(content, finish_reason="stop", **message_fields):
    """Return the body of a chat completion whose message has `content`."""
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": "returned-model",
        "choices": [
            {
                "index": 0,
                "finish_reason": finish_reason,
                "message": {"role": "assistant", "content": content, **message_fields},
            }
        ],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    }


def make_entity_completion(*entities):
    """Return the body of a chat completion that lists `entities`."""
    return make_completion(json.dumps({"entities": entities}))


def annotate_request(request):
    """Return the entities of `LABEL_BY_WORD` in the text of `request`, in its answer format."""
    content = request["messages"][-1]["content"]
    prompt = json.loads(content if isinstance(content, str) else content[0]["text"])
    if "words" in prompt:
        candidates = [
            {"first_word": int(index), "last_word": int(index), "text": word}
            for index, word in re.findall(r"\[(\d+)\](\S+)", prompt["words"])
        ]
    else:
        candidates = [
            {"start": match.start(), "end": match.end(), "text": match[0]}
            for match in re.finditer(r"\w+", prompt["text"])
        ]
    return [
        candidate | {"label": LABEL_BY_WORD[candidate["text"]]}
        for candidate in candidates
        if candidate["text"] in LABEL_BY_WORD
    ]


class MockChatServer(ThreadingHTTPServer):
    """Records each request, and responds with the result of a callback.

    The callback takes the request and its number, from 1. It returns a body, a tuple of a status, a
    body and optional headers, or None to respond with the entities of `LABEL_BY_WORD`.
    """

    request_queue_size = 64

    def __init__(self, reply_callback=lambda request, number: None, delay_seconds=0):
        super().__init__(("127.0.0.1", 0), _ChatHandler)
        self.reply_callback = reply_callback
        self.delay_seconds = delay_seconds
        self.requests = []
        self.headers = []
        self.lock = threading.Lock()
        self.active_request_count = 0
        self.max_active_request_count = 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.environment = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": FAKE_API_KEY}
        self.environment |= {"ANTHROPIC_API_BASE": self.url[:-3], "ANTHROPIC_API_KEY": FAKE_API_KEY}

    def __enter__(self):
        self._environment_patch = mock.patch.dict(os.environ, self.environment)
        self._environment_patch.start()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._environment_patch.stop()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Ignore connection errors, since some tests kill the client."""

    @property
    def texts(self):
        return [json.loads(request["messages"][-1]["content"])["text"] for request in self.requests]


class _ChatHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(dict(self.headers))
        self._send_json(
            200, {"object": "list", "data": [{"id": "local/model", "max_model_len": 4096}]}
        )

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.headers.append(dict(self.headers))
            request_number = len(server.requests)
            server.active_request_count += 1
            server.max_active_request_count = max(
                server.max_active_request_count, server.active_request_count
            )
        time.sleep(server.delay_seconds)
        reply = server.reply_callback(request, request_number) or make_entity_completion(
            *annotate_request(request)
        )
        with server.lock:
            server.active_request_count -= 1
        if request.get("stream"):
            self._send_event_stream(reply["choices"][0]["message"]["content"])
        elif isinstance(reply, tuple):
            self._send_json(*reply)
        else:
            self._send_json(200, reply)

    def _send_event_stream(self, content):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for start in range(0, len(content), 3):
            event = {"choices": [{"index": 0, "delta": {"content": content[start : start + 3]}}]}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def _send_json(self, status, body, headers=()):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

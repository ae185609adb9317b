"""Interrupted work is saved, cancelled streams end, and process-wide state is restored."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import unittest
from pathlib import Path

import ner_demo as ner
from ner_demo.runs import extract
from ner_demo.streaming import BufferedPII, amask_stream
from tests.support import (
    SubstringModel,
    TempDirectoryTestCase,
    build_environment,
    make_trip_rows,
    read_json_lines,
    run_cli,
    run_cli_subprocess,
)

posix_only = unittest.skipIf(sys.platform == "win32", "needs POSIX")
#: This model logs each text that it processes, and signals its process after 20 texts.
SIGNALLING_MODEL = """
import os, pathlib, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with SIG_IGN.
class Model:
    version = 1
    def extract(self, texts, labels):
        log = pathlib.Path("answered.txt")
        log.touch()
        if "SIGNAL" in os.environ and len(log.read_text().splitlines()) >= 20:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        with log.open("a") as file:
            file.writelines(text + "\\n" for text in texts)
        return [[] for _ in texts]
"""
FORKING_PROGRAM = """
import asyncio, os, signal, threading
from ner_demo import load_model
from ner_demo.streaming import BufferedPII, amask_stream

is_busy = threading.Event()
may_finish = threading.Event()
class Model:
    def extract(self, texts, labels):
        if texts == ["slow"]:
            is_busy.set()
            may_finish.wait()
        return [[] for _ in texts]
model = load_model(Model())

async def mask_text(text):
    async def generate_chunks():
        yield text
    stream = BufferedPII(model, ["person"])
    return [chunk async for chunk in amask_stream(generate_chunks(), stream)]

threading.Thread(target=lambda: asyncio.run(mask_text("slow"))).start()
is_busy.wait()
if os.fork() == 0:
    signal.alarm(30)
    print(asyncio.run(mask_text("child")), flush=True)
    os._exit(0)
os.wait()
may_finish.set()
"""


class ExtractInterruptionTests(TempDirectoryTestCase):
    @posix_only
    def test_finished_texts_survive_ctrl_c_and_sigterm(self):
        self.write_file("signalling.py", SIGNALLING_MODEL)
        # The longest text is first, so it runs last, and no record can be written before it.
        texts = [f"{index} " + "word " * (200 - 4 * index) + "end" for index in range(40)]
        self.write_file("texts.txt", "\n".join(texts))
        arguments = ["extract", "texts.txt", "--model", "python:signalling.Model", "--labels", "a"]
        for signal_number, expected_status in ((signal.SIGINT, 130), (signal.SIGTERM, 143)):
            flags = ["--batch-size", 4, "--output", f"{signal_number}.jsonl"]
            first_run = run_cli_subprocess(
                *arguments, *flags, env={"SIGNAL": str(int(signal_number))}
            )
            self.assertEqual(first_run.status, expected_status, first_run.stderr)
            self.assertIn(
                "20 of them reused", run_cli_subprocess(*arguments, *flags).unwrapped_output
            )
            self.assertCountEqual(Path("answered.txt").read_text().splitlines(), texts)
            line_numbers = [int(record["document_id"]) for record in read_json_lines(flags[-1])]
            self.assertEqual(line_numbers, list(range(1, 41)))
            self.assertEqual(list(Path().glob(".*")), [])
            Path("answered.txt").unlink()

    def test_retried_texts_survive_ctrl_c(self):
        class FlakyModel:
            version = 1
            error = RuntimeError

            def extract(self, texts, labels):
                if self.error is RuntimeError or (self.error and texts == ["c"]):
                    raise self.error
                return [[] for _ in texts]

        flaky_model = FlakyModel()
        documents = [ner.Document(text, text) for text in "abcd"]

        def run_extract():
            return extract(ner.load_model(flaky_model), documents, "out.jsonl", ["x"], batch_size=1)

        self.assertEqual(run_extract().failed, 4)
        flaky_model.error = KeyboardInterrupt
        self.assertRaises(KeyboardInterrupt, run_extract)
        statuses = [record["status"] for record in read_json_lines("out.jsonl")]
        self.assertEqual(statuses, ["ok", "ok", "error", "error"])
        flaky_model.error = None
        self.assertEqual(run_extract().reused, 2)

    def test_texts_read_before_the_source_fails_get_predictions(self):
        def generate_texts():
            yield from ["Lima"] * 2_000
            raise OSError("disconnected")

        collected_predictions = []
        with self.assertRaisesRegex(OSError, "disconnected"):
            collected_predictions += ner.load_model("rules").pipe(generate_texts())
        self.assertEqual(len(collected_predictions), 2_000)


class StreamInterruptionTests(TempDirectoryTestCase):
    def test_a_cancelled_source_ends_the_stream(self):
        async def generate_chunks():
            yield "Mary "
            raise asyncio.CancelledError

        async def consume_stream():
            stream = BufferedPII("rules", ["person"])
            async with asyncio.timeout(30):
                with self.assertRaises(asyncio.CancelledError):
                    await anext(amask_stream(generate_chunks(), stream))
                return asyncio.current_task().cancelling()

        self.assertEqual(asyncio.run(consume_stream()), 0)

    @posix_only
    def test_a_child_that_is_forked_while_the_worker_is_busy_can_mask(self):
        result = subprocess.run(
            [sys.executable, "-c", FORKING_PROGRAM], capture_output=True, env=build_environment()
        )
        self.assertEqual(result.stdout.strip(), b"['child']", result.stderr)


class ProcessStateTests(TempDirectoryTestCase):
    @staticmethod
    def get_state():
        handler = signal.getsignal(signal.SIGTERM)
        return gc.get_threshold(), gc.isenabled(), handler, dict(os.environ), list(sys.path)

    def test_a_model_runs_under_the_callers_settings_and_a_command_restores_them(self):
        states = [self.get_state()]

        class StateRecordingModel(SubstringModel):
            def extract(self, texts, labels):
                states.append(ProcessStateTests.get_state())
                return super().extract(texts, labels)

        model = ner.load_model(StateRecordingModel())
        model.extract(["a"], ["x"])
        extract(model, [ner.Document("1", "a")], "out.jsonl", ["x"])
        ner.score(make_trip_rows(3), make_trip_rows(3))
        self.assertEqual(run_cli("evaluate").status, 0)
        self.assertEqual([*states, self.get_state()], [states[0]] * 4)

    def test_option_spelling_in_messages_is_thread_local(self):
        self.write_file("gold.jsonl", [make_trip_rows(1)[0] | {"text": "John"}])
        messages = []

        def load_bad_dataset():
            try:
                ner.load_dataset("gold.jsonl")
            except ner.InputError as error:
                messages.append(str(error))

        class ThreadedModel(SubstringModel):
            def extract(self, texts, labels):
                thread = threading.Thread(target=load_bad_dataset)
                thread.start()
                thread.join()
                load_bad_dataset()
                return super().extract(texts, labels)

        sys.modules[__name__].threaded_model = ThreadedModel()
        self.assert_succeeds("quickstart", "--model", f"python:{__name__}.threaded_model")
        self.assertIn('bad_spans="drop"', messages[0])
        self.assertIn("--bad-spans drop", messages[1])

"""A real two-node Ray cluster. test_ray.py runs this in a namespace that has only loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.chat import MockChatServer
from tests.support import (
    TempDirectoryTestCase,
    build_environment,
    make_trip_rows,
    read_json,
    read_json_lines,
    read_prediction_records,
    run_cli_subprocess,
)

ADDRESS = "127.0.0.1:6390"
#: It notes which node ran each text, and kills its worker once, or always on a marked text.
MODEL = """
import os, pathlib, time, ner_demo
class CrashingModel:
    version = 1
    rules = ner_demo.load_model("rules")
    def extract(self, texts, labels):
        notes = pathlib.Path({notes!r})
        if any("poison" in text for text in texts):
            os._exit(1)
        if any(" 77 " in text for text in texts) and (notes / "armed").exists():
            (notes / "armed").unlink()
            os._exit(1)
        time.sleep(0.01 * len(texts))
        with (notes / ("node-" + os.environ.get("NODE", "driver"))).open("a") as log:
            log.write("." * len(texts))
        return self.rules.extract(texts, labels)
"""


class OnRay(TempDirectoryTestCase):
    @classmethod
    def setUpClass(cls):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
        home = cls.enterClassContext(
            tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True)
        )
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        cls.ray_variables = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        cls.ray_variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
        # The nodes work in another folder, so the driver's relative paths mean nothing to them.
        start = "import ray.cluster_utils as c, os, sys; n = c.Cluster()\n"
        start += "for name in 'ab':\n os.environ['NODE'] = name\n"
        start += " n.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8, "
        start += "gcs_server_port=6390 if name == 'a' else None)\n"
        start += "print('up', flush=True); sys.stdin.read(); n.shutdown()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        env = build_environment(HOME=home, **cls.ray_variables)
        nodes = cls.enterClassContext(
            subprocess.Popen([sys.executable, "-c", start], cwd=home, env=env, **pipes)
        )
        assert b"up\n" in iter(nodes.stdout.readline, b"")

    def setUp(self):
        super().setUp()
        self.write_file("crashing.py", MODEL.format(notes=str(self.temp_directory)))
        self.write_file("gold.jsonl", make_trip_rows(300))
        self.write_file("names.tsv", "Lima\tlocation\n")

    def run_command(self, *arguments, status=0):
        result = run_cli_subprocess(
            *arguments, env=self.ray_variables if ADDRESS in arguments else {}
        )
        self.assertEqual(result.status, status, result.stderr)
        return result

    def pop_work_counts(self):
        work_counts = {
            path.name[5:]: path.stat().st_size for path in self.temp_directory.glob("node-*")
        }
        for name in work_counts:
            Path(f"node-{name}").unlink()
        return work_counts

    def test_bench_survives_a_killed_worker_and_either_side_resumes_the_other(self):
        self.write_file(
            "plan.yaml",
            "suites: {own: {files: gold.jsonl}}\n"
            "models: ['python:crashing.CrashingModel', 'rules:names.tsv']",
        )
        local = self.run_command("bench", "plan.yaml", "--output", "local").stdout
        self.pop_work_counts()
        self.write_file("armed", "")
        result = self.run_command("bench", "plan.yaml", "--output", "spread", "--ray", ADDRESS)
        self.assertIn("a worker died", result.stderr)
        self.assertEqual((result.stdout, set(self.pop_work_counts())), (local, {"a", "b"}))
        cell = read_json("spread/bench.json")["cells"][0]["file"].replace(".json", ".pred.jsonl")
        self.assertEqual(
            sorted(int(r["document_id"]) for r in read_prediction_records(f"spread/{cell}")),
            list(range(300)),
        )
        self.write_file("gold.jsonl", make_trip_rows(310))
        for flags in (["spread"], ["local", "--ray", ADDRESS]):
            self.run_command("bench", "plan.yaml", "--output", *flags)
            self.assertEqual(
                sum(self.pop_work_counts().values()), 11
            )  # The new ones, and a warm-up.

    def test_extract_gives_the_same_file_here_on_a_cluster_and_on_its_own_ray(self):
        for name, flags in (("a", []), ("b", ["--ray", ADDRESS]), ("c", ["--ray"])):
            self.run_command(
                "extract",
                "gold.jsonl",
                "--model",
                "rules:names.tsv+rules",
                "--output",
                name,
                *flags,
            )
        self.assertEqual(len({Path(name).read_bytes() for name in "abc"}), 1)

    def test_a_text_that_kills_every_worker_fails_alone(self):
        self.write_file("in.txt", "Lima\npoison\nParis\n")
        flags = [
            "--model",
            "python:crashing.CrashingModel",
            "--labels",
            "location",
            "--output",
            "out",
        ]
        self.run_command("extract", "in.txt", *flags, "--ray", ADDRESS, status=1)
        self.assertEqual([line["status"] for line in read_json_lines("out")], ["ok", "error", "ok"])

    def test_paid_requests_stay_with_the_one_ledger(self):
        flags = [
            "--model",
            "llm",
            "--labels",
            "person",
            "--allow-paid",
            "--max-cost",
            0.1,
            "--output",
            "out",
        ]
        with MockChatServer() as server:
            self.run_command("extract", "gold.jsonl", *flags, "--ray", ADDRESS, status=1)
        self.assertTrue(0.08 < 0.0012 * len(server.requests) <= 0.1)
        self.assertEqual(len(set(server.texts)), len(server.texts))

"""Few-NERD from a local shard, and through the real hub client from a loopback server."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import ner_demo as ner
from tests.support import needs_modules

from .files import FileTestCase, list_mentions, to_json_lines

REVISION = "205f3e9c9f3577ea2561d43f2f62dc249ab92d5b"
SHARD_URL_PATH = (
    f"/datasets/DFKI-SLT/few-nerd/resolve/{REVISION}/supervised/test-00000-of-00001.parquet"
)
COARSE_CLASS_NAMES = ["O", "art", "location", "person"]
FINE_CLASS_NAMES = ["O", "art-film", "location-GPE", "person-actor", "person-politician"]
ROWS = [
    {
        "id": "7",
        "tokens": ["Ana", "Paz", "Bo", "saw", "Up"],
        "ner_tags": [3, 3, 3, 0, 1],
        "fine_ner_tags": [3, 3, 4, 0, 1],
    },
    {"id": "8", "tokens": ["Lima"], "ner_tags": [2], "fine_ner_tags": [2]},
]
PERSON_MENTIONS = [("Ana Paz", "person"), ("Bo", "person")]


def write_shard(path):
    import pyarrow.parquet

    features = {
        column: {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "Sequence"}
        for column, names in (("ner_tags", COARSE_CLASS_NAMES), ("fine_ner_tags", FINE_CLASS_NAMES))
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS, metadata=metadata), path)
    return path


class JsonRowsTest(FileTestCase):
    def test_without_metadata_the_published_classes_apply(self):
        text = to_json_lines([{"tokens": ["Ana", "Bo", "Lima"], "fine_ner_tags": [50, 55, 21]}])
        for label_set, label_count in (("restricted", 3), ("coarse", 8), ("fine", 66)):
            dataset = self.load_from_content(text, label_set=label_set)
            self.assertEqual((len(dataset.labels), len(list_mentions(dataset))), (label_count, 3))


@needs_modules("pyarrow")
class LocalShardTest(FileTestCase):
    def convert_shard(self, *flags):
        shard = write_shard(self.temp_directory / "shard.parquet")
        output = self.temp_directory / "out.json"
        self.assertEqual(
            self.run_data_command("--parquet", shard, "--output", output, *flags)[0], 0
        )
        return ner.load_dataset(output)

    def test_adjacent_mentions_stay_separate_when_labels_are_projected(self):
        dataset = self.convert_shard()
        self.assertEqual(list_mentions(dataset), [*PERSON_MENTIONS, ("Lima", "location")])
        self.assertIn("restricted task", dataset.notes[0])
        self.assertIsNone(dataset.info["label_mapping"]["art-film"])
        self.assertNotIn("revision", dataset.info["source"])

    def test_coarse_and_fine_label_sets_keep_every_mention(self):
        coarse = self.convert_shard("--label-set", "coarse", "--limit", 1)
        self.assertEqual(
            (list_mentions(coarse), coarse.notes), ([*PERSON_MENTIONS, ("Up", "art")], ())
        )
        fine = self.convert_shard("--label-set", "fine", "--split", "train")
        self.assertEqual(list_mentions(fine)[1], ("Bo", "person-politician"))
        self.assertEqual(fine[1].document_id, "few-nerd/supervised/train/8")


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        if self.path != SHARD_URL_PATH:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{self.server.sha256}"')
        self.send_header("Content-Length", str(self.server.size))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.path == SHARD_URL_PATH:
            self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@needs_modules("pyarrow", "huggingface_hub")
class DownloadTest(FileTestCase):
    def setUp(self):
        super().setUp()
        self.hub = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), HubHandler))
        body = write_shard(self.temp_directory / "shard").read_bytes()
        self.hub.body = body
        self.hub.size = len(body)
        self.hub.sha256 = hashlib.sha256(body).hexdigest()
        self.hub.requests = []
        threading.Thread(target=self.hub.serve_forever, args=[0.02], daemon=True).start()
        self.addCleanup(self.hub.shutdown)
        self.output = self.temp_directory / "artifacts/few-nerd-test.json"

    def run_download(self, *flags, **variables):
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_"))
            and not name.upper().endswith("_PROXY")
        }
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.hub.server_port}",
            "HF_HOME": str(self.temp_directory / "home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONPATH": str(Path(ner.__file__).parents[1]),
        }
        return subprocess.run(
            [sys.executable, "-m", "ner_demo.data", *flags],
            cwd=self.temp_directory,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def assert_fails_without_output(self, result, phrase):
        self.assertEqual((result.returncode, self.output.exists()), (2, False), result.stderr)
        self.assertIn(phrase, result.stderr)
        self.assertNotIn("Traceback", result.stderr)

    def test_downloads_the_pinned_shard_once(self):
        for variables in ({}, {"HF_HUB_OFFLINE": "1"}):
            result = self.run_download("--split", "test", "--limit", "1", **variables)
            self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(self.hub.requests.count(("GET", SHARD_URL_PATH)), 1)
        dataset = ner.load_dataset(self.output)
        self.assertEqual(list_mentions(dataset), PERSON_MENTIONS)
        self.assertEqual(dataset[0].document_id, "few-nerd/supervised/test/7")
        source = dataset.info["source"]
        self.assertEqual((source["revision"], source["sha256"]), (REVISION, self.hub.sha256))
        self.assertEqual(dataset.info["selection"], [{"limit": 1, "of": 2}])
        self.assertEqual(dataset.info["license"], "CC BY-SA 4.0")

    def test_a_shard_over_the_limit_is_refused_before_it_is_downloaded(self):
        self.hub.size = 100_000_001
        self.assert_fails_without_output(self.run_download(), "100 MB")
        self.assertEqual(self.hub.requests, [("HEAD", SHARD_URL_PATH)])

    def test_a_shard_that_fails_its_hash_is_refused(self):
        self.hub.sha256 = "0" * 64
        self.assert_fails_without_output(self.run_download(), "hash")

    def test_offline_makes_no_request(self):
        self.assert_fails_without_output(self.run_download(HF_HUB_OFFLINE="1"), "--parquet")
        self.assertEqual(self.hub.requests, [])

    def test_a_missing_shard_reports_a_download_error(self):
        self.assert_fails_without_output(
            self.run_download("--split", "train"), "couldn't be downloaded"
        )

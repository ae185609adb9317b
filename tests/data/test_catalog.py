"""The built-in catalog, user-defined entries, and downloads from a loopback server."""

import contextlib
import hashlib
import io
import os
import re
import tempfile
import threading
import unittest
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

from ner_demo import Dataset, InputError, load_dataset
from ner_demo.data.__main__ import main
from ner_demo.data.catalog.download import MAX_DOWNLOAD_BYTES, is_available_locally
from ner_demo.data.catalog.registry import load_catalog, resolve_reference

REAL_DATA_DIRECTORY = os.environ.get("NER_DEMO_DATA")
CONLL = b"Ada B-PER\nleft O\nLima B-LOC\n\nNothing O\nhere O\n"
BRAT = {
    "one.txt": b"Ada left.",
    "one.ann": b"T1\tPER 0 3\tAda\n",
    "two words.txt": b"In Lima.",
    "two words.ann": b"T1\tLOC 3 7\tLima\n",
}


def count_documents_and_spans(dataset: Dataset) -> tuple[int, int]:
    return len(dataset), sum(len(document.entities) for document in dataset)


class CatalogTestCase(unittest.TestCase):
    """Gives each test an empty cache, and none of the user's settings."""

    def setUp(self) -> None:
        self.temp_directory = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.cache_directory = self.temp_directory / "cache"
        self.enterContext(
            mock.patch.dict(os.environ, NER_DEMO_CACHE=str(self.cache_directory), no_proxy="*")
        )
        for name in ("NER_DEMO_DATA", "NER_DEMO_CATALOG", "HF_HUB_OFFLINE"):
            os.environ.pop(name, None)

    def write_file(self, name: str, content: bytes) -> Path:
        path = self.temp_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def run_command(self, *arguments: str, expected_status: int = 0) -> str:
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            self.assertEqual(main(arguments), expected_status, output.getvalue())
        return output.getvalue()

    def use_catalog(self, text: str) -> None:
        os.environ["NER_DEMO_CATALOG"] = str(self.write_file("catalog.toml", text.encode()))

    def make_conll_entry(self, name: str = "mine", splits: tuple[str, ...] = ("test",)) -> str:
        path = self.write_file("files/gold.conll", CONLL)
        return self.run_command("entry", name, *(f"{split}={path}" for split in splits))

    def replace_source(self, entry: str, source: str) -> str:
        return re.sub(r"(?m)^source = .*", f'source = "{source}"', entry)


class BuiltInTest(CatalogTestCase):
    def test_catalog_covers_the_documented_roles_and_families(self) -> None:
        entries = load_catalog().values()
        roles = Counter(entry.role for entry in entries)
        self.assertGreaterEqual(len(entries), 50)
        self.assertGreaterEqual(roles["pii"], 3)
        self.assertGreaterEqual(roles["biomedical"], 8)
        self.assertLessEqual(
            {"English", "Germanic", "Scandinavian", "Romance", "Slavic", "CJK"},
            {entry.family for entry in entries if entry.role == "multilingual"},
        )

    def test_every_entry_is_pinned_openly_licensed_and_described(self) -> None:
        for name, entry in load_catalog().items():
            with self.subTest(name):
                self.assertRegex(entry.source, r"^https://.+/[0-9a-f]{40}/$")
                self.assertRegex(entry.license, r"^(CC BY(-SA)? \d|MIT|BSD)")
                self.assertNotRegex(name, "conll|ontonotes")
                self.assertTrue(entry.citation and entry.description and entry.labels)
                self.assertEqual(len(set(entry.labels.values())), len(entry.labels))
                self.assertEqual(entry.language == "en", entry.family == "English")
                self.assertIn(entry.resolve_split_name(None), ("test", "all"))
                for split in entry.splits.values():
                    self.assertGreater(min(split.documents, split.entities), 0)
                    self.assertLessEqual(split.bytes, MAX_DOWNLOAD_BYTES)

    def test_training_data_comes_first_as_data_check_expects(self) -> None:
        for name, entry in load_catalog().items():
            standard_splits = [split for split in ("train", "dev", "test") if split in entry.splits]
            self.assertEqual(list(entry.splits)[: len(standard_splits)], standard_splits, name)

    def test_split_hashes_are_unique(self) -> None:
        hashes = [
            split.sha256 for entry in load_catalog().values() for split in entry.splits.values()
        ]
        self.assertEqual(len(set(hashes)), len(hashes))

    def test_a_reference_resolves_to_a_split(self) -> None:
        cases = {"wnut17": "test", "litbank": "all", "crossner-ai:validation": "dev"}
        self.assertEqual({reference: resolve_reference(reference)[1] for reference in cases}, cases)

    def test_an_unknown_name_or_split_suggests_valid_ones(self) -> None:
        with self.assertRaisesRegex(InputError, "wnut17"):
            load_dataset("wnut71")
        with self.assertRaisesRegex(InputError, "no split.*train.*dev.*test"):
            load_dataset("wnut17:gold")

    @unittest.skipUnless(REAL_DATA_DIRECTORY, "NER_DEMO_DATA is not set")
    def test_every_local_split_has_its_pinned_counts_and_labels(self) -> None:
        os.environ["NER_DEMO_DATA"] = str(REAL_DATA_DIRECTORY)
        splits = [(entry, name) for entry in load_catalog().values() for name in entry.splits]
        local_splits = [
            (entry, name) for entry, name in splits if is_available_locally(entry, name)
        ]
        self.assertTrue(local_splits, "NER_DEMO_DATA holds none of the catalog's files")
        for entry, name in local_splits:
            with self.subTest(f"{entry.name}:{name}"):
                dataset = load_dataset(f"{entry.name}:{name}")
                split = entry.splits[name]
                self.assertEqual(
                    count_documents_and_spans(dataset), (split.documents, split.entities)
                )
                self.assertEqual(dict(dataset.labels), entry.labels)


class ListTest(CatalogTestCase):
    def list_names(self, *flags: str) -> set[str]:
        lines = self.run_command("list", *flags).splitlines()
        return {line.split()[0] for line in lines if line.strip()} & load_catalog().keys()

    def test_list_shows_every_entry(self) -> None:
        self.assertEqual(self.list_names(), set(load_catalog()))

    def test_filters_combine(self) -> None:
        pii_names = {name for name, entry in load_catalog().items() if entry.role == "pii"}
        self.assertEqual(self.list_names("--role", "PII"), pii_names)
        self.assertEqual(self.list_names("--role", "pii", "--language", "es"), {"meddocan"})
        self.assertEqual(self.list_names("--family", "slavic", "--language", "es"), set())

    def test_a_name_shows_its_entry_in_full(self) -> None:
        entry = load_catalog()["wnut17"]
        output = self.run_command("list", "wnut17")
        for expected in (entry.source, entry.license, entry.citation, "creative work", "1,287"):
            self.assertIn(expected, " ".join(output.split()))

    def test_an_unknown_name_exits_with_status_2(self) -> None:
        self.assertIn("wnut17", self.run_command("list", "wnut71", expected_status=2))

    def test_an_asterisk_marks_locally_available_splits(self) -> None:
        self.use_catalog(self.make_conll_entry())
        output = self.run_command("list", "--role", "general")
        self.assertRegex(output, r"mine .* test\*")
        self.assertNotRegex(output, r"wnut17 .*\*")


class UserEntryTest(CatalogTestCase):
    def test_a_printed_entry_loads_with_its_prompt_names_and_provenance(self) -> None:
        self.use_catalog(self.make_conll_entry().replace('"person"', '"engineer"'))
        dataset = load_dataset("mine")
        self.assertEqual((dataset.name, count_documents_and_spans(dataset)), ("mine:test", (2, 2)))
        self.assertEqual(dataset.labels["PER"], "engineer")
        self.assertEqual(dataset.info["source"]["sha256"], hashlib.sha256(CONLL).hexdigest())

    def test_a_relative_source_resolves_against_the_catalog_directory(self) -> None:
        self.use_catalog(self.replace_source(self.make_conll_entry(), "files"))
        self.assertEqual(count_documents_and_spans(load_dataset("mine")), (2, 2))

    def test_reading_flags_are_stored_in_the_entry(self) -> None:
        path = self.write_file("old.conll", "Zoë B-PER\nleft O\n".encode("latin-1"))
        self.use_catalog(self.run_command("entry", "old", f"test={path}", "--encoding", "latin-1"))
        self.assertEqual(load_dataset("old").documents[0].text, "Zoë left")

    def test_a_user_entry_replaces_a_built_in_entry(self) -> None:
        self.use_catalog(self.make_conll_entry("wnut17"))
        self.assertEqual(count_documents_and_spans(load_dataset("wnut17")), (2, 2))

    def test_training_data_is_not_chosen_by_default(self) -> None:
        self.use_catalog(self.make_conll_entry(splits=("train", "dev")))
        with self.assertRaisesRegex(InputError, "no split.*mine:train"):
            load_dataset("mine")

    def test_a_changed_file_is_refused(self) -> None:
        self.use_catalog(self.make_conll_entry())
        self.write_file("files/gold.conll", CONLL.replace(b"Ada", b"Eva"))
        with self.assertRaisesRegex(InputError, "no longer matches"):
            load_dataset("mine")

    def test_a_malformed_entry_reports_its_file_and_the_cause(self) -> None:
        entry = self.make_conll_entry()
        for expected_message, text in {
            "not valid TOML": entry + "[",
            "licence": entry.replace("license =", "licence ="),
            'needs "language"': entry.replace('language = "en"', ""),
            "role": entry.replace('"general"', '"news"'),
            "SHA-256": entry.replace('sha256 = "', 'sha256 = "x'),
            "plain file names": entry.replace("bytes =", 'names = ["../a"], bytes ='),
        }.items():
            with (
                self.subTest(expected_message),
                self.assertRaisesRegex(InputError, f"catalog.toml.*{expected_message}"),
            ):
                self.use_catalog(text)
                load_dataset("mine")


class DownloadTest(CatalogTestCase):
    def setUp(self) -> None:
        super().setUp()
        responses = {"/gold.conll": CONLL}
        requests: list[str] = []
        self.responses = responses
        self.requests = requests

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                requests.append(self.path)
                self.send_response(200 if self.path in responses else 404)
                self.end_headers()
                self.wfile.write(responses.get(self.path, b""))

            def log_message(self, *arguments: object) -> None:
                pass

        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}/"
        self.entry = self.replace_source(self.make_conll_entry(), self.url)
        self.use_catalog(self.entry)

    def serve_brat(self) -> None:
        for name, content in BRAT.items():
            self.write_file(f"files/brat/{name}", content)
            self.responses[f"/brat/{name.replace(' ', '%20')}"] = content
        entry = self.run_command("entry", "mine", f"test={self.temp_directory / 'files/brat'}")
        self.use_catalog(self.replace_source(entry, self.url))

    def list_cached_splits(self) -> list[Path]:
        return sorted(self.cache_directory.glob("datasets/*"))

    def assert_fails_without_caching(self, message: str, download: bool = True) -> None:
        with self.assertRaisesRegex(InputError, message):
            load_dataset("mine", download=download)
        self.assertEqual(self.list_cached_splits(), [])

    def test_a_file_is_fetched_once_and_then_cached(self) -> None:
        for download in (True, True, False):
            self.assertEqual(
                count_documents_and_spans(load_dataset("mine", download=download)), (2, 2)
            )
        self.assertEqual(self.requests, ["/gold.conll"])
        self.assertEqual([path.read_bytes() for path in self.list_cached_splits()], [CONLL])

    def test_nothing_is_fetched_without_permission(self) -> None:
        self.assert_fails_without_caching("isn't downloaded yet.*download=True", download=False)
        self.run_command("list", "--role", "general")
        self.assertEqual(self.requests, [])

    def test_the_command_accepts_the_download_flag(self) -> None:
        self.run_command("check", "mine", expected_status=2)
        self.assertIn("mine:test", self.run_command("check", "mine", "--download"))

    def test_offline_mode_forbids_fetching_but_not_the_cache(self) -> None:
        with mock.patch.dict(os.environ, HF_HUB_OFFLINE="1"):
            self.assert_fails_without_caching("HF_HUB_OFFLINE")
        self.assertEqual(self.requests, [])
        load_dataset("mine", download=True)
        os.environ["HF_HUB_OFFLINE"] = "1"
        self.assertEqual(count_documents_and_spans(load_dataset("mine", download=True)), (2, 2))

    def test_altered_or_truncated_content_is_not_cached(self) -> None:
        for content in (CONLL.replace(b"Ada", b"Eva"), CONLL[:10], b""):
            self.responses["/gold.conll"] = content
            self.assert_fails_without_caching("pinned SHA-256")

    def test_a_response_larger_than_the_pinned_size_is_rejected(self) -> None:
        self.responses["/gold.conll"] = CONLL * 2
        self.assert_fails_without_caching("more than the pinned")

    def test_a_split_over_the_size_limit_is_never_requested(self) -> None:
        self.use_catalog(re.sub(r"bytes = \d+", f"bytes = {MAX_DOWNLOAD_BYTES + 1}", self.entry))
        self.assert_fails_without_caching("download limit")
        self.assertEqual(self.requests, [])

    def test_a_missing_file_names_its_url(self) -> None:
        self.responses.clear()
        self.assert_fails_without_caching(re.escape(f"{self.url}gold.conll") + ".*404")

    def test_a_damaged_cache_is_reported_and_then_replaced(self) -> None:
        load_dataset("mine", download=True)
        self.list_cached_splits()[0].write_bytes(CONLL.replace(b"Ada", b"Eva"))
        with self.assertRaisesRegex(InputError, "damaged in the cache"):
            load_dataset("mine")
        self.assertEqual(load_dataset("mine", download=True).documents[0].text, "Ada left Lima")

    def test_a_local_copy_is_found_by_its_hash(self) -> None:
        os.environ["NER_DEMO_DATA"] = str(self.temp_directory / "data")
        self.write_file("data/gold.conll", CONLL.replace(b"Ada", b"Eva"))
        self.write_file("data/deep/another-name", CONLL)
        self.assertEqual(load_dataset("mine", download=True).documents[0].text, "Ada left Lima")
        self.assertEqual(self.requests, [])

    def test_a_brat_directory_is_fetched_file_by_file_and_cached(self) -> None:
        self.serve_brat()
        for download in (True, False):
            self.assertEqual(
                count_documents_and_spans(load_dataset("mine", download=download)), (2, 2)
            )
        self.assertEqual(len(self.requests), len(BRAT))

    def test_a_brat_directory_is_cached_atomically(self) -> None:
        self.serve_brat()
        self.responses["/brat/one.txt"] = b"Ada came."
        self.assert_fails_without_caching("pinned SHA-256")
        del self.responses["/brat/one.txt"]
        self.assert_fails_without_caching("one.txt couldn't be downloaded")

    def test_a_damaged_brat_directory_is_replaced(self) -> None:
        self.serve_brat()
        load_dataset("mine", download=True)
        (self.list_cached_splits()[0] / "one.ann").unlink()
        with self.assertRaisesRegex(InputError, "damaged in the cache"):
            load_dataset("mine")
        self.assertEqual(count_documents_and_spans(load_dataset("mine", download=True)), (2, 2))

    def test_a_larger_local_brat_directory_gives_only_the_split(self) -> None:
        self.serve_brat()
        self.write_file("files/brat/three.txt", b"Eva")
        self.write_file("files/brat/three.ann", b"T1\tPER 0 3\tEva\n")
        os.environ["NER_DEMO_DATA"] = str(self.temp_directory / "files")
        self.assertEqual(count_documents_and_spans(load_dataset("mine")), (2, 2))
        self.assertEqual(self.requests, [])

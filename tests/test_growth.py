"""Inputs that could take quadratic time or memory. Memory is measured, since time varies."""

import logging
import tracemalloc
from itertools import count
from unittest import mock

import ner_demo as ner
from tests.support import TempDirectoryTestCase, make_trip_rows


def make_overlapping_row(size):
    """Return a dataset row with `size` spans that all overlap."""
    spans = [
        {"start": 3 * index, "end": 3 * (size + index) - 1, "label": "A"} for index in range(size)
    ]
    return {"document_id": "1", "text": "ab " * 2 * size, "entities": spans}


def measure_peak_memory(run_workload):
    tracemalloc.start()
    try:
        run_workload()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class ComplexityTests(TempDirectoryTestCase):
    def assert_linear_memory(self, run_workload, size):
        run_workload(size // 10)  # The first call also imports modules.
        large_peak_bytes = measure_peak_memory(lambda: run_workload(4 * size))
        small_peak_bytes = measure_peak_memory(lambda: run_workload(size))
        self.assertLess(large_peak_bytes, 6 * small_peak_bytes)

    def test_gold_above_the_maximum_overlap_depth_is_rejected(self):
        self.assert_succeeds(
            "data", "check", self.write_file("a.jsonl", [make_overlapping_row(1_000)])
        )
        path = self.write_file("a.jsonl", [make_overlapping_row(1_001)])
        self.assert_fails("a.jsonl:1: more than 1,000 spans overlap", "data", "check", path)
        disjoint_spans = [
            {"start": index, "end": index + 2, "label": "A"} for index in range(0, 6_000, 3)
        ]
        path = self.write_file(
            "a.jsonl", [make_overlapping_row(1_000) | {"entities": disjoint_spans}]
        )
        self.assert_succeeds("data", "check", path)

    def test_explaining_overlapping_predictions_takes_linear_memory(self):
        def run_workload(size):
            row = make_overlapping_row(size)
            gold = [row | {"entities": row["entities"][:1]}]
            ner.explain(gold, {"a": [row], "b": [row]}).to_dict()

        self.assert_linear_memory(run_workload, 2_000)

    def test_memory_is_linear_in_the_label_count(self):
        def run_workload(size):
            tags = [[f"B-L{index}"] for index in range(size)]
            self.assertIn(f"L{size - 1} ", str(ner.score_tags(tags, tags)))

        self.assert_linear_memory(run_workload, 300)
        with self.assertRaisesRegex(ner.InputError, "up to 1,000 labels"):
            tags = [[f"B-L{index}"] for index in range(1_001)]
            ner.score_tags(tags, tags).macro_interval()

    def test_memory_is_linear_in_the_length_of_a_dictionary_phrase(self):
        def run_workload(size):
            path = self.write_file(
                "names.tsv", " ".join(f"w{index}" for index in range(size)) + "\tx\n"
            )
            ner.load_model(f"rules:{path}")

        run_workload(1)
        self.assert_linear_memory(run_workload, 250)
        with self.assertRaisesRegex(ner.InputError, "20,000 words, and the limit is 1,000"):
            run_workload(20_000)

    def test_a_long_comparison_shows_progress(self):
        paths = [self.write_file(f"{index}.jsonl", make_trip_rows(3)) for index in range(5)]
        with mock.patch("time.monotonic", side_effect=count(0, 3).__next__):
            result = self.assert_succeeds(
                "evaluate", "--dataset", paths[0], "--predictions", *paths
            )
            with self.assertLogs("ner_demo", logging.INFO) as log:
                ner.compare(make_trip_rows(3), dict.fromkeys("abc", make_trip_rows(3)))
        self.assertRegex(result.stderr, r"testing: \d+ of 10 pairs")
        self.assertIn("testing: 1 of 3 pairs", log.output[0])

"""The page's data, and its document browser, comparison and downloads in Chromium."""

import csv
import json
import re
import unittest
from itertools import combinations
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.report import load_board, page_data, save_board, show
from ner_demo.runs import evaluate
from tests.chat import MockChatServer
from tests.report.test_page import CHROMIUM_PATH, download_first_table, open_browser_page
from tests.scoring.test_claims import GOLD, draw_noisy_predictions
from tests.support import (
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_data,
    needs_modules,
    read_json,
)

EDGE_CASE_DOCUMENTS = [
    make_document_row(
        "nested", "the Bank of Lima Port", ("Bank of Lima", "person"), ("Lima", "location")
    ),
    make_document_row("rtl", "زار أحمد القاهرة", ("أحمد", "person"), ("القاهرة", "location")),
    make_document_row(
        "long",
        "so " * 300 + "Mary " + "x" * 270 + " New York City " + "on " * 300,
        ("Mary", "person"),
        ("New York City", "location"),
    ),
]


def read_page_data(path):
    """Return the JSON data that is embedded in the page at `path`."""
    html = Path(path).read_text("utf-8")
    return json.loads(re.search(r'application/json">(.*?)</script>', html)[1])


def has_broken_span(gold_row, predicted_row, baseline_row):
    """Return whether `predicted_row` misses a gold span that `baseline_row` matches."""
    predicted_starts = {span["start"] for span in predicted_row["entities"]}
    return any(
        span in baseline_row["entities"] and span["start"] not in predicted_starts
        for span in gold_row["entities"]
    )


class EvaluationTestCase(TempDirectoryTestCase):
    def run_evaluate(self, *flags):
        """Evaluate the systems "good" and "poor", writing run.json and run.html."""
        nested, right_to_left, long = EDGE_CASE_DOCUMENTS
        unknown_label_span = {"start": 17, "end": 21, "label": "HARBOUR"}
        good_predictions = [
            *draw_noisy_predictions(0.9, 0),
            nested | {"entities": [*nested["entities"], unknown_label_span]},
            right_to_left,
            long | {"entities": long["entities"][1:]},
        ]
        self.write_file("good.jsonl", good_predictions)
        self.write_file(
            "poor.jsonl",
            draw_noisy_predictions(0.5, 1) + draw_noisy_predictions(0, 2, EDGE_CASE_DOCUMENTS),
        )
        gold_path = self.write_file("gold.jsonl", GOLD + EDGE_CASE_DOCUMENTS)
        inputs = ["--dataset", gold_path, "--predictions", "good.jsonl", "poor.jsonl"]
        options = ["--labels", "person", "location", "unused", "--output", "run.html"]
        self.assert_succeeds("evaluate", *inputs, *options, *flags)


class PageDataTests(EvaluationTestCase):
    def test_data_omits_private_texts_meta_values_and_flag_names(self):
        flags = ["--by", "source", "--models", "rules", "--perturb", "lower"]
        self.run_evaluate(*flags)
        self.assertNotRegex(json.dumps(read_page_data("run.html")), r"took trip|web|--[a-z]")
        (dataset,) = read_page_data("run.html")["tracks"][0]["datasets"]
        self.assertEqual([table["title"] for table in dataset["tables"]], ["Slices", "Robustness"])
        self.run_evaluate("--examples-on-page")
        self.assertNotRegex(json.dumps(read_page_data("run.html")), r"--[a-z]")

    def test_documents_over_the_size_limit_are_counted(self):
        with mock.patch.object(page_data, "_MAX_EXAMPLE_BYTES", 3_000):
            self.run_evaluate("--examples-on-page")
        examples = read_page_data("run.html")["tracks"][0]["datasets"][0]["examples"]
        self.assertEqual(len(examples["texts"]) + examples["leftOut"], 123)
        self.assertTrue(20 < examples["leftOut"] < 120)

    def test_paired_margins_are_close_to_the_stored_interval(self):
        self.run_evaluate()
        low, high = read_json("run.json")["comparisons"][0]["interval"]
        margins = read_page_data("run.html")["tracks"][0]["datasets"][0]["pairs"]["margins"]
        self.assertAlmostEqual(margins[0][0] / 1000, (high - low) / 2, delta=0.01)

    def test_notebook_displays_the_page_in_an_iframe(self):
        self.run_evaluate()
        self.assertRegex(
            load_board("run.json")._repr_html_(), r'^<iframe sandbox=.*srcdoc="&lt;!doctype'
        )
        self.assertIn("took trip", show("run.json", examples=True)._repr_html_())

    @needs_modules("yaml")
    def test_model_in_both_a_bench_and_a_result_is_deduplicated(self):
        self.write_file("gold.jsonl", GOLD)
        self.write_file(
            "p.yaml", "suites: {local: {files: gold.jsonl}}\nmodels: [{model: rules, name: mine}]"
        )
        self.assert_succeeds("bench", "p.yaml", "--output", "board")
        self.assert_succeeds("evaluate", "--dataset", "gold.jsonl", "--output", "run.json")
        tracks = load_board(["board", "run.json"]).tracks
        self.assertEqual([track.models for track in tracks], [["mine"]])

    @needs_data
    @needs_modules("phonenumbers", "stdnum", "detect_secrets")
    def test_pii_track_defaults_to_the_shares_that_streaming_measures(self):
        dataset = "presidio-synth --limit 80"
        self.assert_succeeds(
            *f"evaluate --dataset {dataset} --models rules --output run.html".split()
        )
        self.assert_succeeds(
            *f"streaming --measure {dataset} --model rules --hold-back 9 --output leak.json".split()
        )
        (track,) = read_page_data("run.html")["tracks"]
        cell = track["models"][0]["cells"][0]
        leakage = read_json("leak.json")
        self.assertEqual(track["measures"][0], "leaked")
        for share in ("leaked", "overmasked"):
            self.assertEqual(cell[share][0], round(leakage[f"{share}_share"], 6))
        self.assertRegex(cell["lacking"], r"has \d of \d+ labels")


@needs_modules("playwright")
@unittest.skipUnless(CHROMIUM_PATH, "needs chromium")
class PageInteractionTests(EvaluationTestCase):
    def setUp(self):
        super().setUp()
        self.page = open_browser_page(self)
        self.page.set_default_timeout(5_000)
        errors = []
        self.page.on("pageerror", errors.append)
        self.addCleanup(lambda: self.assertEqual(errors, []))

    def open_page(self, url_fragment="", file_name="run.html"):
        if not Path(file_name).exists():
            self.run_evaluate("--examples-on-page")
        self.page.goto((self.temp_directory / file_name).as_uri() + url_fragment)

    def open_panel(self, **extra_state):
        state = {"track": "gold.jsonl", "dataset": "gold.jsonl", "model": "good"} | extra_state
        self.open_page("#" + "&".join(f"{key}={value}" for key, value in state.items()))

    def get_match_count(self):
        return int(self.page.inner_text("#found").split()[0])

    def test_confusion_count_filters_documents_and_the_url_restores_the_view(self):
        self.open_page()
        self.assertRegex(self.page.inner_text(".answer"), "^good leads, and its lead is real")
        self.page.locator(".heat button").first.click()
        self.assertRegex(self.page.inner_text("[aria-label$=labels]"), r"unused\s+no gold\s+–")
        mislabelled_count = sum(
            gold_row["entities"][0] | {"label": "location"} in predicted_row["entities"]
            for gold_row, predicted_row in zip(GOLD, draw_noisy_predictions(0.9, 0), strict=True)
        )
        person_row = self.page.locator("[aria-label$=confusions] tbody tr", has_text="person")
        person_row.locator("td:not(.diagonal) button").first.click()
        self.assertEqual(self.get_match_count(), mislabelled_count)

        self.page.select_option("#filter-slice", "source: web")
        filtered_url = self.page.url
        filtered_count = self.get_match_count()
        self.page.reload()
        self.assertEqual(self.page.input_value("#filter-slice"), "source: web")
        self.assertEqual(self.get_match_count(), filtered_count)
        self.page.keyboard.press("Escape")
        self.page.wait_for_url(lambda url: "model=" not in url)
        self.page.go_back()
        self.assertEqual(self.page.url, filtered_url)
        self.assertEqual(self.get_match_count(), filtered_count)

    def test_default_measure_is_the_one_that_the_run_requested(self):
        for flags, expected_measure in (
            ("--metric macro-recall", "macro recall"),
            ("--scheme type", "type F1"),
        ):
            self.run_evaluate(*flags.split())
            self.open_page()
            self.assertIn(f"Ranked by {expected_measure} on", self.page.inner_text("main"))
            self.assertEqual(
                self.page.locator(".heat span").first.inner_text(),
                f"{read_json('run.json')['systems'][0]['value']:.3f}",
            )

    def test_comparison_shows_the_difference_the_verdict_and_broken_documents(self):
        self.open_page()
        self.page.click("text=Compare two models")
        expected_difference = read_json("run.json")["comparisons"][0]["difference"]
        displayed_difference = float(self.page.locator(".difference").first.inner_text())
        self.assertAlmostEqual(displayed_difference, expected_difference, delta=0.0011)
        self.assertEqual(
            self.page.inner_text(".verdict"), "By strict F1, good is better than poor."
        )
        self.page.select_option("#filter-change", "broke")
        self.page.select_option("#filter-kind", "missed")
        self.page.fill("#filter-text", "TRIP")
        row_triples = zip(
            GOLD, draw_noisy_predictions(0.9, 0), draw_noisy_predictions(0.5, 1), strict=True
        )
        broken_count = sum(has_broken_span(*rows) for rows in row_triples)
        self.assertEqual(self.get_match_count(), broken_count)
        self.assertEqual(
            self.page.locator(".sides").first.locator("dt").all_inner_texts(),
            ["Gold", "good", "poor"],
        )

    def test_nested_spans_right_to_left_text_and_excerpts_are_rendered(self):
        self.open_panel(text="Bank")
        inner_mark = self.page.locator("mark mark").first
        self.assertEqual(inner_mark.evaluate("mark => mark.firstChild.data"), "Lima")
        self.assertIn("HARBOUR", self.page.inner_text("mark.wrong"))
        first_text = self.page.locator(".example dd").first
        self.open_panel(text="rtl", kind="any")
        self.assertEqual(first_text.evaluate("text => getComputedStyle(text).direction"), "rtl")
        self.open_panel(text="York")
        self.assertRegex(first_text.inner_text(), r"^… so .*New York City.* …$")

    def test_paging_and_drag_selection_neither_close_the_panel_nor_scroll_the_page(self):
        self.page.set_viewport_size({"width": 1300, "height": 400})
        self.open_panel()
        for _ in range(30):
            self.page.keyboard.press("PageDown")
        self.page.click("#page-Next")
        self.page.mouse.move(600, 200)
        self.page.mouse.down()
        self.page.mouse.move(5, 200)
        self.page.mouse.up()
        self.assertTrue(self.page.is_visible("text=Page 2 of"))
        self.assertEqual(self.page.evaluate("scrollY"), 0)
        self.page.mouse.click(5, 200)
        self.assertFalse(self.page.is_visible("dialog"))

    def test_tables_download_and_headers_stay_visible_in_a_narrow_viewport(self):
        self.page.set_viewport_size({"width": 390, "height": 700})
        self.open_page()
        f1 = f"{read_json('run.json')['systems'][0]['value']:.3f}"
        csv_rows = csv.DictReader(download_first_table(self.page, "CSV").splitlines())
        self.assertEqual(next(csv_rows)["gold.jsonl"], f1)
        self.assertIn(f"| a | {f1} |", download_first_table(self.page, "Markdown"))
        self.assertIn(rf"& a & {f1} \\", download_first_table(self.page, "LaTeX"))

        self.open_panel(other="poor")
        self.page.wait_for_selector("dialog .clipped .more")
        row_header = self.page.locator("dialog tbody th").first
        initial_x = row_header.bounding_box()["x"]
        self.page.locator("dialog .scroll").evaluate("box => box.scrollTo(999, 0)")
        self.assertEqual(row_header.bounding_box()["x"], initial_x)
        self.page.locator("#page-Next").scroll_into_view_if_needed()
        self.assertLess(self.page.locator("#close").bounding_box()["y"], 60)

    @needs_modules("openai", "dotenv", "litellm")
    def test_failed_cells_plot_labels_cost_axis_and_sort_fallback(self):
        for index in (0, 1):
            gold = ner.load_dataset(
                self.write_file(f"d{index}.jsonl", make_trip_rows(12, 100 * index))
            )
            gold.info.update(role="general", language="en")
            with MockChatServer():
                models = [
                    ner.load_model("llm", allow_paid=True, max_cost=1),
                    *(ner.load_model("rules") for _ in range(12)),
                ]
                evaluate(gold, [*models, "hf:missing/folder"], output=f"r{index}.json")
        save_board(load_board(["r0.json", "r1.json"]), "board.html")
        self.page.set_viewport_size({"width": 390, "height": 700})
        self.open_page(file_name="board.html")
        self.assertIn("The fastest of these is rules", self.page.inner_text(".answer"))
        self.assertIn("not ranked", self.page.locator(".board tbody tr").last.inner_text())

        label_boxes = self.page.locator(".chart .name").evaluate_all(
            "labels => labels.map(label => label.getBoundingClientRect().toJSON())"
        )
        self.assertEqual(len(label_boxes), 13)
        for a, b in combinations(label_boxes, 2):
            are_on_different_lines = abs(a["y"] - b["y"]) > 11
            are_side_by_side = a["right"] <= b["left"] or b["right"] <= a["left"]
            self.assertTrue(are_on_different_lines or are_side_by_side)
            self.assertLessEqual(a["right"], 390)
        self.page.select_option("#plot-0-x", "cost")
        self.assertEqual(self.page.locator(".chart .name").all_text_contents(), ["llm"])

        self.page.locator("thead button", has_text="d0").click()
        self.page.click("#datasets summary")
        self.page.check("#datasets-1")
        self.page.click("#tab-0")
        self.assertEqual(self.page.locator("thead button", has_text="d0").count(), 0)
        self.assertEqual(self.page.inner_text("[aria-sort=ascending]").strip(), "Mean rank")

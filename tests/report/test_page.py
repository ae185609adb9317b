"""The exported board, and the HTML page in Chromium."""

import csv
import shutil
import unittest
from dataclasses import replace
from pathlib import Path

from ner_demo.rendering.display import escape_markdown
from ner_demo.report import load_board, save_board
from tests.support import (
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_data,
    needs_modules,
)

MARKUP = '</script><img src=x onerror="document.title=1">'
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def open_browser_page(test_case):
    """Return a new Chromium page, which is closed when `test_case` ends."""
    from playwright.sync_api import sync_playwright

    playwright = test_case.enterContext(sync_playwright())
    browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_OFFLINE_FLAGS)
    return browser.new_page()


def download_first_table(page, format_name):
    """Return the content of the first table of `page`, downloaded in `format_name`."""
    with page.expect_download() as download:
        page.locator(".tools button", has_text=format_name).first.click()
    return Path(download.value.path()).read_text("utf-8-sig")


class ExportTestCase(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        gold = [
            *make_trip_rows(8),
            make_document_row(
                "x", f"🙂 Lima secret {MARKUP}", ("Lima", "location"), ("secret", MARKUP)
            ),
        ]
        predictions = []
        for row in gold:
            spans = [span | {"score": 0.6} for span in row["entities"][1:]]
            predictions.append(row | {"entities": spans})
        self.write_file("gold.jsonl", gold)
        self.write_file("=cmd.jsonl", predictions)
        inputs = ["--dataset", "gold.jsonl", "--predictions", "=cmd.jsonl", "--models", "rules"]
        self.assert_succeeds("evaluate", *inputs, "--output", "run.json")

    def export_board(self, file_name, *flags):
        self.assert_succeeds("report", "run.json", "--output", file_name, *flags)
        return Path(file_name).read_text("utf-8")


class ExportedFileTests(ExportTestCase):
    def test_local_texts_are_published_only_with_the_examples_flag(self):
        self.assertNotRegex(self.export_board("a.html"), "secret|took trip")
        self.assertRegex(self.export_board("b.html", "--examples"), "secret")

    @needs_data
    def test_public_data_has_examples_and_pii_data_has_none(self):
        for dataset, has_examples in (("wikigold", True), ("presidio-synth", False)):
            self.assert_succeeds(
                *f"evaluate --dataset {dataset} --limit 20 --output run.json".split()
            )
            self.assertEqual('"examples":null' not in self.export_board("a.html"), has_examples)

    def test_names_are_escaped_in_csv_and_markdown(self):
        rows = list(csv.DictReader(self.export_board("a.csv").splitlines()))
        self.assertEqual([row["model"] for row in rows], ["'=cmd", "rules"])
        self.assertIn(r"# \</script\>", self.export_board("a.md", "--title", MARKUP))

    def test_result_with_a_missing_field_is_rejected(self):
        self.write_file(
            "run.json", Path("run.json").read_text("utf-8").replace('"intervals"', '"x"')
        )
        self.assert_fails("run.json is damaged", "report", "run.json")

    def test_result_that_is_inconsistent_with_its_log_is_rejected(self):
        log_path = Path("run.pred.jsonl")
        log_path.write_bytes(b"".join(log_path.read_bytes().splitlines(True)[:-4]))
        self.assert_fails("no longer agree", "report", "run.json")


@needs_modules("playwright")
@unittest.skipUnless(CHROMIUM_PATH, "needs chromium")
class BrowserTests(ExportTestCase):
    def setUp(self):
        super().setUp()
        self.export_board("board.html", "--examples", "--title", MARKUP)
        self.page = open_browser_page(self)
        self.request_urls = []
        self.errors = []
        self.page.on("request", lambda request: self.request_urls.append(request.url))
        self.page.on("pageerror", self.errors.append)
        self.page.on("console", lambda message: self.errors.append(message.text))
        self.page.goto((self.temp_directory / "board.html").as_uri())

    def get_model_names(self):
        return [text.split()[0] for text in self.page.locator("tbody th").all_inner_texts()]

    def test_page_makes_no_request_and_renders_markup_as_text(self):
        self.page.locator(".heat button").first.click()
        self.page.select_option("#filter-kind", "missed")
        dialog = self.page.locator("dialog")
        self.assertIn(MARKUP, dialog.inner_text())
        correct_mark = dialog.locator("mark.right").first
        self.assertEqual(correct_mark.evaluate("mark => mark.firstChild.data"), "Lima")
        self.assertEqual((self.page.title(), self.page.locator("img").count()), (MARKUP, 0))
        self.assertEqual((len(self.request_urls), self.errors), (1, []))

    def test_sorting_filtering_and_scheme_selection_update_the_table(self):
        self.assertEqual(self.get_model_names(), ["rules", "=cmd"])
        self.page.locator("thead button").first.click()
        self.assertEqual(self.get_model_names(), ["=cmd", "rules"])
        self.page.select_option("#adapter", "rules")
        self.page.click("#scheme-partial")
        self.assertEqual(self.get_model_names(), ["rules"])
        self.assertIn("Ranked by partial F1", self.page.inner_text("main"))

    def test_keyboard_opens_the_tooltip_and_the_panel(self):
        self.page.locator("thead button").last.focus()
        for key in ("Tab", "ArrowDown"):
            self.page.keyboard.press(key)
        self.assertRegex(
            self.page.inner_text("#tip"), r"=cmd on gold.jsonl\nF1 0.667, 95% interval"
        )
        self.page.keyboard.press("Enter")
        self.assertEqual(self.page.locator("dialog polyline").count(), 3)
        self.page.keyboard.press("Escape")
        self.assertFalse(self.page.locator("dialog").is_visible())

    def test_narrow_viewport_has_no_horizontal_overflow_and_dark_mode_applies(self):
        self.page.set_viewport_size({"width": 360, "height": 700})
        self.page.emulate_media(color_scheme="dark")
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 360)
        self.assertEqual(
            self.page.evaluate("getComputedStyle(document.body).backgroundColor"), "rgb(13, 17, 23)"
        )

    def test_downloads_escape_names_like_the_python_exports(self):
        name = "=a--b `c` ≤ [d](www.e.test) @f_g & 5% {h}"
        board = load_board("run.json")
        cells = board.tracks[0].cells
        cell = cells.pop(("=cmd", "gold.jsonl"))
        cells[name, "gold.jsonl"] = replace(cell, model=name)
        save_board(board, "names.html")
        self.page.goto((self.temp_directory / "names.html").as_uri())

        rows = csv.DictReader(download_first_table(self.page, "CSV").splitlines())
        self.assertEqual([row["Model"] for row in rows], ["rules", f"'{name}"])
        self.assertIn(f"| {escape_markdown(name)} |", download_first_table(self.page, "Markdown"))
        latex_name = r"=a-{}-b \`{}c\`{} $\leq$ {[}d](www.e.test) @f\_g \& 5\% \{h\}"
        self.assertIn(f"\n{latex_name} & ", board.to_latex())
        self.assertIn(f"\n{latex_name} & ", download_first_table(self.page, "LaTeX"))

"""Runs, metrics, slices, perturbations, agreement and table export."""

import csv
import random
import re
import shutil
import statistics
import subprocess
import unittest
from dataclasses import replace
from itertools import product
from pathlib import Path

import ner_demo as ner
from ner_demo.analysis.perturbations import PERTURBATIONS, perturb_dataset
from ner_demo.data.agreement import agree
from ner_demo.report import load_board
from ner_demo.statistics.student_t import compute_critical_t, compute_t_p
from tests.support import (
    SubstringModel,
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_modules,
    read_json,
    read_json_lines,
)

GOLD = [
    row | {"source": "web" if index % 2 else "news"}
    for index, row in enumerate(make_trip_rows(120))
]
LABELS = ("person", "location")
LIMA_MODEL = SubstringModel(location="Lima")


def draw_noisy_predictions(recall, seed, gold=GOLD):
    """Return records that keep each gold span with probability `recall`.

    Any other span is dropped or mislabelled. `recall` is a number, or a function of (row, span).
    """
    generator = random.Random(seed)
    wrong_labels = {"person": "location", "location": "person"}
    records = []
    for row in gold:
        entities = []
        for span in row["entities"]:
            probability = recall(row, span) if callable(recall) else recall
            if generator.random() < probability:
                entities.append(span)
            elif generator.random() < 0.3:
                entities.append(span | {"label": wrong_labels[span["label"]]})
        records.append({"document_id": row["document_id"], "entities": entities})
    return records


def draw_runs(recalls, gold=GOLD):
    """Return a run for each of `recalls`, which also serves as its seed."""
    return [draw_noisy_predictions(recall, recall, gold) for recall in recalls]


def collect_span_keys(rows, labels):
    return {
        (row["document_id"], span["start"], span["label"])
        for row in rows
        for span in row["entities"]
        if span["label"] in labels
    }


def compute_reference_metric(gold, records, kind="f1", labels=LABELS):
    """Compute a strict micro metric by set intersection."""
    gold_keys = collect_span_keys(gold, labels)
    predicted_keys = collect_span_keys(records, labels)
    total = {
        "f1": (len(gold_keys) + len(predicted_keys)) / 2,
        "recall": len(gold_keys),
        "precision": len(predicted_keys),
    }[kind]
    return len(gold_keys & predicted_keys) / total if total else 0


def compare_pair(gold, system_a, system_b, **options):
    """Return the test of `system_a` against `system_b`."""
    return ner.compare(gold, {"A": system_a, "B": system_b}, **options).between("A", "B")


class RunTests(TempDirectoryTestCase):
    def test_metrics_are_means_and_tests_include_the_variance_between_runs(self):
        runs_a = draw_runs((0.9, 0.6, 0.75))
        runs_b = draw_runs((0.5, 0.8, 0.6))
        result = ner.compare(GOLD, {"A": ner.Runs(runs_a), "B": ner.Runs(runs_b)})
        f1_values = [compute_reference_metric(GOLD, run) for run in runs_a]
        self.assertAlmostEqual(result.scores["A"].headline.f1, statistics.mean(f1_values))
        self.assertAlmostEqual(result.get_estimate("A").deviation, statistics.stdev(f1_values))
        self.assertFalse(result.between("A", "B").real)
        self.assertRegex(" ".join(str(result).split()), r"± .*settled by about \d+ runs each")
        self.assertNotIn("This speaks of", str(result))
        single_run_result = ner.compare(GOLD, {"A": runs_a[0], "B": runs_b[0]})
        self.assertTrue(single_run_result.between("A", "B").real)
        self.assertIn("This speaks of these runs only", str(single_run_result))

    def test_identical_runs_keep_the_variance_between_documents(self):
        run_a = draw_noisy_predictions(0.8, 1)
        run_b = draw_noisy_predictions(0.77, 2)
        expected = compare_pair(GOLD, run_a, run_b)
        actual = compare_pair(GOLD, ner.Runs([run_a] * 3), ner.Runs([run_b] * 4))
        self.assertAlmostEqual(actual.p, expected.p, delta=0.05)
        for bound, expected_bound in zip(actual.interval, expected.interval, strict=True):
            self.assertAlmostEqual(bound, expected_bound, delta=0.01)

    @needs_modules("scipy")
    def test_the_t_distribution_matches_scipy_and_the_test_is_close_to_welchs(self):
        from scipy import stats

        for degrees, t in product((1, 2, 3.7, 30, 999), (0.01, 1, 2.5, 40)):
            self.assertAlmostEqual(compute_t_p(t, degrees) / (2 * stats.t.sf(t, degrees)), 1, 6)
            self.assertAlmostEqual(compute_critical_t(degrees), stats.t.ppf(0.975, degrees), 6)
        gold = make_trip_rows(2_000)
        runs_a = draw_runs((0.9, 0.7, 0.8), gold)
        runs_b = draw_runs((0.3, 0.6, 0.5), gold)
        welch = stats.ttest_ind(
            [compute_reference_metric(gold, run) for run in runs_a],
            [compute_reference_metric(gold, run) for run in runs_b],
            equal_var=False,
        )
        test = compare_pair(gold, ner.Runs(runs_a), ner.Runs(runs_b))
        # The degrees of freedom are more conservative than Welch's, and at least those of one side.
        self.assertTrue(welch.pvalue <= test.p <= 2 * stats.t.sf(welch.statistic, 2))

    def test_false_alarms_are_rare_between_equal_methods(self):
        generator = random.Random(0)
        gold = GOLD[:40]

        def draw_method(run_count):
            return ner.Runs(
                draw_noisy_predictions(generator.gauss(0.7, 0.08), generator.random(), gold)
                for _ in range(run_count)
            )

        tests = [compare_pair(gold, draw_method(3), draw_method(5)) for _ in range(150)]
        self.assertLess(sum(test.real for test in tests), 15)
        self.assertGreater(sum(test.p < 0.5 for test in tests), 55)

    def test_runs_are_saved_gated_and_shown_on_a_board(self):
        command = ["evaluate", "--dataset", self.write_file("gold.jsonl", GOLD), "--runs"]
        for seed, (name, recall) in product(range(3), (("a", 0.9), ("b", 0.5))):
            self.write_file(f"{name}-{seed}.jsonl", draw_noisy_predictions(recall, seed))
        systems = ["A=a-*.jsonl", "B=b-0.jsonl", "b-1.jsonl", "b-2.jsonl"]
        self.assert_succeeds(*command, *systems, "--output", "x.json")
        (test,) = read_json("x.json")["comparisons"]
        self.assertEqual((test["a"], test["b"], test["p_holm"] < 0.01), ("A", "B", True))
        self.assert_succeeds("evaluate", "--predictions", "x.pred.jsonl", "--output", "y.json")
        self.assertEqual(read_json("y.json")["comparisons"], [test])
        self.assertRegex(
            " ".join(str(load_board("x.json")).split()), r"A leads, and its lead is real.* ± "
        )
        self.assertAlmostEqual(
            ner.explain("x.pred.jsonl").compute_changes("B", "A")["difference"], test["difference"]
        )
        regressed_systems = ["A=b-*.jsonl", "B=b-*.jsonl"]
        self.assert_fails("WORSE", *command, *regressed_systems, "--baseline", "x.json", status=1)
        self.assert_fails('no file matches "c-', *command, "C=c-*.jsonl")
        self.assert_fails("several systems", *command, "C=x.pred.jsonl")

    @needs_modules("yaml")
    def test_a_plan_groups_runs(self):
        for name in ("gold.jsonl", "more.jsonl"):
            self.write_file(name, make_trip_rows(40, len(name) * 100 + ord(name[0])))
        for index, names in enumerate((["John"], ["John", "Mary", "Anna"], ["Mary", "David"])):
            self.write_file(f"list-{index}.csv", "".join(f"{name},person\n" for name in names))
        suite = "{files: '[gm]*.jsonl', role: general, language: en}"
        self.write_file(
            "p.yaml",
            f"suites: {{own: {suite}}}\nmodels: [rules, {{model: 'rules:list-*', runs: lists}}]",
        )
        output = self.assert_succeeds("bench", "p.yaml").unwrapped_output
        self.assertRegex(output, r"strict F1 rules lists .* ~0\.389 ± 0\.162")


class MetricTests(TempDirectoryTestCase):
    def test_each_metric_matches_the_reference_computation(self):
        records = draw_noisy_predictions(
            lambda _, span: 0.9 if span["label"] == "person" else 0.4, 0
        )
        empty_predictions = [[] for _ in GOLD]
        for kind in ("f1", "precision", "recall"):
            expected = {
                f"{label}:{kind}": compute_reference_metric(GOLD, records, kind, [label])
                for label in LABELS
            }
            expected[f"macro-{kind}"] = sum(expected.values()) / len(LABELS)
            expected[kind] = compute_reference_metric(GOLD, records, kind)
            for metric, value in expected.items():
                test = compare_pair(GOLD, records, empty_predictions, metric=metric)
                self.assertAlmostEqual(test.difference, value, msg=metric)
                self.assertTrue(test.real or "macro-p" in metric, metric)

    def test_a_recall_test_is_the_exact_permutation_test(self):
        gold = GOLD[:8]
        systems = [draw_noisy_predictions(0.9, 1, gold), draw_noisy_predictions(0.5, 2, gold)]

        def compute_difference(swaps):
            records_a = [systems[swap][index] for index, swap in enumerate(swaps)]
            records_b = [systems[1 - swap][index] for index, swap in enumerate(swaps)]
            recall_a = compute_reference_metric(gold, records_a, "recall")
            recall_b = compute_reference_metric(gold, records_b, "recall")
            return abs(recall_a - recall_b)

        threshold = compute_difference([0] * 8) - 1e-12
        exact_p = statistics.mean(
            compute_difference(swaps) >= threshold for swaps in product((0, 1), repeat=8)
        )
        self.assertAlmostEqual(compare_pair(gold, *systems, metric="recall").p, exact_p)

    def test_the_regression_gate_uses_the_requested_metric(self):
        gold_path = self.write_file("gold.jsonl", GOLD)
        command = ["evaluate", "--dataset", gold_path, "--predictions", "p.jsonl"]
        spurious_spans = [{"start": start, "end": start + 1, "label": "person"} for start in (6, 8)]
        self.write_file(
            "p.jsonl", [row | {"entities": row["entities"] + spurious_spans} for row in GOLD]
        )
        self.assert_succeeds(*command, "--output", "old.json")
        self.write_file("p.jsonl", draw_noisy_predictions(0.85, 0))
        gate_command = [*command, "--baseline", "old.json"]
        self.assert_succeeds(*gate_command)
        self.assert_fails("recall change.*WORSE", *gate_command, "--metric", "recall", status=1)
        self.assert_fails('Did you mean "?person', *command, "--metric", "persn:recall")


class SliceTests(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.records_a = draw_noisy_predictions(
            lambda row, _: 0.98 if row["source"] == "news" else 0.5, 0
        )
        records_b = draw_noisy_predictions(
            lambda row, _: 0.3 if row["source"] == "news" else 0.85, 1
        )
        paths = [self.write_file("a.jsonl", self.records_a), self.write_file("b.jsonl", records_b)]
        gold_path = self.write_file("gold.jsonl", GOLD)
        self.evaluate_command = ["evaluate", "--dataset", gold_path, "--predictions", *paths]
        self.evaluate_command += ["--output", "x.json"]

    def test_a_slice_has_the_score_of_its_documents(self):
        fields = ["source", "length", "case", "depth"]
        output = self.assert_succeeds(*self.evaluate_command, "--by", *fields).unwrapped_output
        self.assertIn("In source: web, b is better than a", output)
        rows = {(row["slice"], row["system"]): row for row in read_json("x.json")["slices"]["rows"]}
        web_row = rows["web", "a"]
        expected = ner.score(GOLD[1::2], self.records_a[1::2])
        self.assertEqual((web_row["documents"], web_row["entities"]), (60, 120))
        self.assertEqual(web_row["value"], expected.headline.f1)
        self.assertEqual((web_row["low"], web_row["high"]), expected.interval())
        self.assert_fails('Did you mean "?source', *self.evaluate_command, "--by", "sorce")

    def test_numbers_are_binned_into_quartiles_and_a_slice_without_gold_has_no_estimate(self):
        rows = [row | {"day": 20240100 + index} for index, row in enumerate(GOLD)]
        gold = ner.load_dataset(
            self.write_file("g.jsonl", [*rows, make_document_row("x", "nothing")])
        )
        records = [*self.records_a, {"document_id": "x", "entities": []}]
        slices = ner.compare(gold, {"a": records}).by(gold, "day")
        self.assertEqual(
            [row["slice"] for row in slices.to_rows()][::3],
            ["20240100 to 20240129", "20240190 to 20240219"],
        )
        self.assertIn("without a figure: day: (none)", str(slices))

    def test_mentions_are_sliced_by_seen_and_by_depth(self):
        command = [*self.evaluate_command, "--by", "seen"]
        self.assert_fails("--train", *command)
        train_path = self.write_file(
            "train.jsonl", [make_document_row(1, "in lima", ("lima", "location"))]
        )
        self.assert_succeeds(*command, "--train", train_path, "--metric", "recall")
        seen_row = read_json("x.json")["slices"]["rows"][0]
        self.assertEqual((seen_row["slice"], seen_row["entities"]), ("in training", 24))
        lima_pairs = zip(GOLD[::5], self.records_a[::5], strict=True)
        match_count = sum(row["entities"][1] in record["entities"] for row, record in lima_pairs)
        self.assertAlmostEqual(seen_row["value"], match_count / 24)

        nested_document = make_document_row(1, "Lima Bank", ("Lima Bank", "org"), ("Lima", "place"))
        gold = ner.load_dataset(self.write_file("n.jsonl", [nested_document]))
        rows = ner.compare(gold, {"outer": [[(0, 9, "org")]]}).by(gold, "depth").to_rows()
        self.assertEqual([(row["slice"], row["value"]) for row in rows], [("1", 1), ("2", 0)])

    def test_analyze_reports_weak_slices_and_rarely_random_ones(self):
        self.assert_succeeds(*self.evaluate_command)
        output = self.assert_succeeds("analyze", "x.pred.jsonl").unwrapped_output
        self.assertRegex(
            output, "b source: news .* a source: web .* In source: web, b is better than a"
        )
        false_alarm_count = 0
        for seed in range(30):
            generator = random.Random(seed)
            gold = [
                replace(gold_document, meta={"part": generator.randrange(6)})
                for gold_document in ner.load_dataset("gold.jsonl")
            ]
            if ner.explain(gold, {"a": self.records_a}, by=["part"]).weak_slices:
                false_alarm_count += 1
        self.assertLessEqual(false_alarm_count, 2)

    def test_predictions_beyond_the_gold_require_the_subset_flag(self):
        self.write_file("gold.jsonl", GOLD[1::2])
        self.assert_fails("--subset", *self.evaluate_command)
        self.assert_succeeds(*self.evaluate_command, "--subset")
        self.assertAlmostEqual(
            read_json("x.json")["systems"][0]["value"],
            compute_reference_metric(GOLD[1::2], self.records_a[1::2]),
        )
        self.write_file("all.conll", "a B-X\n\nb B-X\nc O\n\nd O\n")
        gold_path = self.write_file("part.conll", "b B-X\nc O\n")
        command = ["evaluate", "--dataset", gold_path, "--predictions", "all.conll"]
        self.assert_fails("--subset", *command)
        self.assertIn("1.0000", self.assert_succeeds(*command, "--subset").stdout)


def draw_unicode_document(generator, index):
    """Return a document with words whose length changes with their case, and random spans."""
    words = ["Straße", "İzmir", "ﬁnest", "U.S.", ",", "don't", "成都", "e\u0301tude", "(", "🙂"]
    text = " ".join(generator.choices(words, k=generator.randint(1, 9)))
    token_offsets = [match.span() for match in re.finditer(r"\S+", text)]
    token_pairs = {
        tuple(sorted(generator.choices(token_offsets, k=2))) for _ in range(generator.randrange(3))
    }
    spans = tuple(
        ner.Span(start, end, text[start:end], generator.choice("AB"))
        for (start, _), (_, end) in token_pairs
    )
    return ner.Document(str(index), text, spans, tokenized=bool(index % 2))


class PerturbationTests(TempDirectoryTestCase):
    def test_spans_and_tokens_stay_aligned_with_the_perturbed_text(self):
        generator = random.Random(0)
        documents = tuple(draw_unicode_document(generator, index) for index in range(150))
        gold = ner.Dataset("x", documents, {"A": "a", "B": "b"})
        mentions = {span[2:4] for original in gold for span in original.entities}
        invariants = {
            "lower": lambda old, new: new.text == old.text.lower(),
            "upper": lambda old, new: new.text == old.text.upper(),
            "typos": lambda old, new: (
                set(new.text) <= set(old.text)
                and new.text[0] + new.text[-1] == old.text[0] + old.text[-1]
            ),
            "swap": lambda old, new: new[2:4] in mentions,
            "punctuation": lambda old, new: new.text == old.text,
        }
        for kind in PERTURBATIONS:
            variant = perturb_dataset(gold, kind)
            self.assertEqual(variant.documents, perturb_dataset(gold, kind).documents)
            self.assertNotEqual([after.text for after in variant], [before.text for before in gold])
            for before, after in zip(gold, variant, strict=True):
                for old, new in zip(before.entities, after.entities, strict=True):
                    self.assertEqual(
                        (after.text[new.start : new.end], new.label), (new.text, old.label)
                    )
                    self.assertTrue(invariants[kind](old, new), (kind, old, new))
                if before.tokenized:
                    self.assertEqual("".join(after.gold_tokens), after.text.replace(" ", ""))

    def test_each_perturbation_has_a_paired_test_and_examples(self):
        gold_path = self.write_file("gold.jsonl", GOLD)
        command = ["evaluate", "--dataset", gold_path, "--output", "x.json", "--perturb"]
        output = self.assert_succeeds(
            *command, "--models", f"python:{__name__}.LIMA_MODEL"
        ).unwrapped_output
        self.assertIn("lower, now misses: john took trip 0 to [lima](location)", output)
        rows = {row["perturbation"]: row for row in read_json("x.json")["robustness"]["rows"]}
        self.assertEqual((rows["lower"]["after"], rows["lower"]["p_holm"] < 1e-4), (0, True))
        self.assertEqual(rows["punctuation"]["after"], rows["lower"]["before"])
        self.assertEqual(rows["punctuation"]["p"], 1)
        self.assert_fails("needs a model", *command, "lower", "--predictions", "gold.jsonl")


class AgreementTests(TempDirectoryTestCase):
    def test_agreement_uses_the_shared_documents_and_disputes_can_be_adjudicated(self):
        records = draw_noisy_predictions(0.8, 0)
        second_annotations = [
            row | {"entities": record["entities"], "document_id": f"x{index}"}
            for index, (row, record) in enumerate(zip(GOLD, records, strict=True))
        ]
        paths = [
            self.write_file("kim.jsonl", GOLD[:80]),
            self.write_file("lee.jsonl", second_annotations[40:]),
        ]
        (pair,) = agree(*paths).to_rows()
        self.assertEqual((pair["a"], pair["b"], pair["documents"]), ("kim", "lee", 40))
        self.assertAlmostEqual(pair["f1"], compute_reference_metric(GOLD[40:80], records[40:80]))
        command = ["data", "agree", *paths, "--output", "open.jsonl"]
        self.assert_succeeds(*command)
        self.assert_fails(
            r'open.jsonl:\d+: nobody has decided.*"accept"', "data", "check", "open.jsonl"
        )
        rows = read_json_lines("open.jsonl")
        for row in rows:
            for span in row.get("disputed", ()):
                span["accept"] = span["by"] == ["kim"]
        adjudicated = ner.load_dataset(self.write_file("open.jsonl", rows))
        self.assert_fails("has been edited", *command)
        self.assertEqual(len(adjudicated), 120)
        self.assertEqual(ner.score(GOLD[:80], adjudicated[:80].documents).headline.f1, 1)

    def test_one_export_with_two_annotators_gives_kappa_and_f1(self):
        def make_annotation(annotator_id, *starts):
            return {
                "text": "a b c d e f g h i j",
                "_input_hash": 1,
                "spans": [{"start": start, "end": start + 1, "label": "X"} for start in starts],
                "answer": "accept",
                "_annotator_id": annotator_id,
            }

        annotations = [make_annotation("kim", 0, 2, 4), make_annotation("lee", 0, 2, 6, 8)]
        (pair,) = agree(self.write_file("db.jsonl", annotations)).to_rows()
        # They agree on 7 of 10 tokens, and the expected agreement is 0.3 * 0.4 + 0.7 * 0.6.
        self.assertAlmostEqual(pair["kappa"], (0.7 - 0.54) / (1 - 0.54))
        self.assertAlmostEqual(pair["f1"], 4 / 7)
        self.assert_fails("two annotators", "data", "agree", self.write_file("one.jsonl", GOLD))

    def test_one_system_with_scores_ranks_likely_gold_errors(self):
        records = []
        for row in GOLD:
            records.append(row | {"entities": [span | {"score": 0.99} for span in row["entities"]]})
        records[9]["entities"].append({"start": 5, "end": 9, "label": "person", "score": 0.6})
        gold = list(GOLD)
        gold[7] = GOLD[7] | {"entities": GOLD[7]["entities"][:1]}
        errors = ner.explain(gold, {"a": records}).find_likely_gold_errors()
        self.assertEqual(
            [(error["document_id"], error["label"]) for error in errors], [("7", "location")]
        )


def read_runs(pattern):
    return ner.Runs(read_json_lines(path) for path in sorted(Path().glob(pattern)))


class TableExportTests(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.unsafe_name = r"=a_1 & 50% \input{x} #$^~<[*"
        for seed, (name, recall) in product(range(3), (("a", 0.9), ("b", 0.5))):
            self.write_file(f"{name}-{seed}.jsonl", draw_noisy_predictions(recall, seed))
        gold = ner.load_dataset(self.write_file("gold.jsonl", GOLD))
        systems = {"[A]": read_runs("a-*"), self.unsafe_name: read_runs("b-*")}
        self.result = ner.compare(gold, systems)

    def test_each_format_has_the_deviation_the_significance_marks_and_the_protocol(self):
        command = ["evaluate", "--dataset", "gold.jsonl", "--runs", "A=a-*", "B=b-*"]
        command += ["--by", "source"]
        self.assert_succeeds(*command, "--table", "t.tex", "t.md", "t.csv")
        self.assertRegex(
            Path("t.tex").read_text("utf-8"),
            r"(?s)toprule.*A & 3 .*textbf\{9\d\.\d \$.pm\$ \d\.\d\}.*dagger.*source: web.*Holm",
        )
        self.assertRegex(
            Path("t.md").read_text("utf-8"),
            r"(?s)\*\*9\d\.\d ± \d\.\d\*\*.*†.*strict span matching",
        )
        csv_rows = list(csv.reader(self.result.to_csv().splitlines()))
        self.assertEqual(csv_rows[2][0], "'" + self.unsafe_name)
        self.assert_fails("End it in .tex", *command, "--table", "t.pdf")

    @unittest.skipUnless(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs TeX")
    def test_the_latex_compiles_and_escapes_system_names(self):
        preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        self.write_file("paper.tex", preamble + self.result.to_latex() + r"\end{document}")
        subprocess.run(
            ["pdflatex", "-halt-on-error", "paper.tex"],
            check=True,
            capture_output=True,
            stdin=subprocess.DEVNULL,
        )
        text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
        self.assertRegex(text, r"(?s)\[A\].*& 50% \\input\{x\} #\$")

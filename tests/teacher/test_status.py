"""`teacher status` scores the teacher only on reviews that were drawn at random."""

import json
import random

import ner_demo as ner
from ner_demo.teacher import annotate, status
from tests.support import TempDirectoryTestCase, read_json, read_json_lines

RECORDS_PATH = "records.jsonl"
PLAIN_TEXT = "{name} went home"
#: The teacher misses this text's mention, so it has no uncertain span in it.
MISSED_TEXT = "we met {name} there"


class FirstWordTeacher:
    def extract(self, texts, labels):
        first_words = [text.split()[0] for text in texts]
        return [
            [ner.Span(0, len(word), word, "name", 0.6)] if word.istitle() else []
            for word in first_words
        ]


def create_documents(count, first_index=0):
    generator = random.Random(first_index)
    documents = []
    for index in range(first_index, first_index + count):
        name = "".join(generator.choices("abcdefghijklmnop", k=8)).title()
        template = PLAIN_TEXT if index % 4 == 0 else MISSED_TEXT
        documents.append(ner.Document(str(index), template.format(name=name)))
    return documents


def create_region(text):
    (name,) = [word for word in text.split() if word.istitle()]
    start = text.index(name)
    return {"value": {"start": start, "end": start + len(name), "labels": ["name"]}}


class TeacherScore(TempDirectoryTestCase):
    #: The teacher has precision 1 and recall 0.25 on the pool.
    TRUE_F1 = 0.4

    def setUp(self):
        super().setUp()
        self.annotate_documents(create_documents(600))

    def annotate_documents(self, documents):
        annotate(documents, ["name"], ner.load_model(FirstWordTeacher()), RECORDS_PATH)

    def review_tasks(self, *export_flags, skipped_indices=()):
        """Export tasks, submit the correct spans, and return the tasks' IDs."""
        self.assert_succeeds("teacher", "export", RECORDS_PATH, *export_flags)
        tasks = read_json("records.tasks.json")
        for index, task in enumerate(tasks):
            if index not in skipped_indices:
                task["annotations"] = [{"result": [create_region(task["data"]["text"])]}]
        self.write_file("export.json", json.dumps(tasks))
        command_line = ["teacher", "import", RECORDS_PATH, "export.json", "--reviewer", "a test"]
        self.assert_succeeds(*command_line)
        (self.temp_directory / "records.tasks.json").unlink()
        (self.temp_directory / "records.tasks.xml").unlink()
        return [task["data"]["document_id"] for task in tasks]

    def get_sample_ids(self):
        teacher_score = status(RECORDS_PATH).teacher
        return set(teacher_score.task.gold.ids) if teacher_score else set()

    def assert_interval_covers_true_f1(self):
        low, high = status(RECORDS_PATH).teacher.interval()
        self.assertLess(low, self.TRUE_F1)
        self.assertGreater(high, self.TRUE_F1)

    def test_reviews_selected_by_uncertainty_are_excluded(self):
        reviewed_ids = self.review_tasks("--budget", 150)
        splits = {row["document_id"]: row["split"] for row in read_json_lines(RECORDS_PATH)}
        held_out_ids = {name for name in reviewed_ids if splits[name] != "train"}
        self.assertEqual(self.get_sample_ids(), held_out_ids)
        self.assertIn(
            f"random sample of {len(held_out_ids)} of 600 records",
            self.assert_succeeds("teacher", "status", RECORDS_PATH).unwrapped_output,
        )

    def test_a_random_export_is_the_sample(self):
        reviewed_ids = self.review_tasks("--budget", 150, "--order", "random")
        self.assertEqual(len(reviewed_ids), 150)
        self.assertEqual(self.get_sample_ids(), set(reviewed_ids))
        self.assert_interval_covers_true_f1()

    def test_a_later_random_export_samples_the_whole_pool_and_not_the_remainder(self):
        self.review_tasks("--budget", 150)
        self.review_tasks("--budget", 150, "--order", "random")
        self.assertGreater(len(self.get_sample_ids()), 150)
        self.assert_interval_covers_true_f1()

    def test_each_round_reviews_its_share_of_held_out_records(self):
        self.review_tasks("--budget", 100)
        second_ids = self.review_tasks("--budget", 100)
        splits = {row["document_id"]: row["split"] for row in read_json_lines(RECORDS_PATH)}
        self.assertEqual(len(second_ids), 100)
        self.assertAlmostEqual(sum(splits[name] != "train" for name in second_ids), 20, delta=8)

    def test_the_sample_ends_at_a_skipped_task(self):
        command_line = ["teacher", "split", RECORDS_PATH, "--shares", 1, 0, 0]
        self.assert_succeeds(*command_line)
        task_ids = self.review_tasks("--order", "random", skipped_indices={30})
        self.assertEqual(self.get_sample_ids(), set(task_ids[:30]))
        self.assertIn(
            f"{RECORDS_PATH}:{int(task_ids[30]) + 1} was drawn at random and isn't reviewed",
            self.assert_succeeds("teacher", "status", RECORDS_PATH).unwrapped_output,
        )

    def test_a_partial_review_in_file_order_has_no_score(self):
        self.review_tasks(skipped_indices=range(100, 600))
        output = self.assert_succeeds("teacher", "status", RECORDS_PATH).unwrapped_output
        self.assertRegex(output, "No score for the teacher.* --order random")
        self.assertIsNone(status(RECORDS_PATH).to_dict()["teacher"])

    def test_a_complete_review_has_the_true_score(self):
        self.review_tasks()
        self.assertAlmostEqual(status(RECORDS_PATH).teacher.micro().f1, self.TRUE_F1)

    def test_splits_that_a_person_assigned_are_not_a_random_sample(self):
        rows = read_json_lines(RECORDS_PATH)
        self.write_file(
            RECORDS_PATH, [row | {"split": "test" if row["entities"] else "train"} for row in rows]
        )
        self.review_tasks("--budget", 100)
        self.assertLess(len(self.get_sample_ids()), 3)

    def test_deleting_unreviewed_records_does_not_make_the_rest_a_sample(self):
        self.review_tasks("--budget", 150)
        expected_ids = self.get_sample_ids()
        self.write_file(
            RECORDS_PATH, [row for row in read_json_lines(RECORDS_PATH) if row["reviewed"]]
        )
        self.assertEqual(self.get_sample_ids(), expected_ids)

    def test_a_sample_does_not_represent_records_added_later(self):
        self.review_tasks("--budget", 100, "--order", "random")
        self.annotate_documents(create_documents(600, first_index=600))
        self.assertLess(len(self.get_sample_ids()), 10)

    def test_records_of_an_earlier_release_have_no_score_until_a_random_export(self):
        self.review_tasks("--budget", 150)
        rows = read_json_lines(RECORDS_PATH)
        for row in rows:
            row.pop("sampling", None)
        self.write_file(RECORDS_PATH, rows)
        self.assertEqual(self.get_sample_ids(), set())
        self.review_tasks("--budget", 50, "--order", "random")
        self.assertGreater(len(self.get_sample_ids()), 50)

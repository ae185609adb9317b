"""Selection of the records to review within a budget."""

from collections import Counter

import ner_demo as ner
from ner_demo.teacher import annotate
from tests.support import TempDirectoryTestCase, read_json, read_json_lines


class UncertainTeacher:
    """A model that tags each first word, with a low score if the word ends in "x"."""

    def extract(self, texts, labels):
        first_words = (text.split()[0] for text in texts)
        return [
            [ner.Span(0, len(word), word, "name", 0.5 if word[-1] == "x" else 0.99)]
            for word in first_words
        ]


def create_name(index):
    """Return a distinct alphabetic name. Every fifth one ends in "x"."""
    name = "".join("abcdefghij"[int(digit)] for digit in str(index))
    return f"{name}x" if index % 5 == 0 else name


def get_held_out_texts(splits_by_text):
    return {text for text, split in splits_by_text.items() if split != "train"}


class ReviewBudget(TempDirectoryTestCase):
    def export_splits(self, *flags):
        """Export 50 tasks, and return the split of each task's text."""
        command_line = ["teacher", "export", "r.jsonl", "--budget", 50, *flags]
        self.assert_succeeds(*command_line)
        splits_by_text = {row["text"]: row["split"] for row in read_json_lines("r.jsonl")}
        texts = [task["data"]["text"] for task in read_json("r.tasks.json")]
        return {text: splits_by_text[text] for text in texts}

    def test_training_records_are_selected_by_uncertainty_and_held_out_records_at_random(self):
        texts = [f"{create_name(index)} went home" for index in range(500)]
        texts += [f"zzx went home {index}" for index in range(30)]
        documents = [ner.Document(str(index), text) for index, text in enumerate(texts)]
        annotate(documents, ["name"], ner.load_model(UncertainTeacher()), "r.jsonl")
        uncertain_splits = self.export_splits()
        random_splits = self.export_splits("--order", "random")
        self.assertEqual(len(uncertain_splits), 50)
        self.assertAlmostEqual(Counter(uncertain_splits.values())["train"], 40, delta=3)
        train_names = [
            text.split()[0] for text, split in uncertain_splits.items() if split == "train"
        ]
        self.assertEqual({name[-1] for name in train_names}, {"x"})
        self.assertEqual(len(set(train_names)), len(train_names))
        self.assertEqual(get_held_out_texts(uncertain_splits), get_held_out_texts(random_splits))

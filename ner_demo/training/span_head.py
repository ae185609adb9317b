"""A GLiNER as the student: a published one, or a bare encoder with a new span head."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from ..adapters import checkpoints, patches
from ..adapters.gliner.adapter import GlinerBase
from ..adapters.gliner.files import GLINER_CONFIG_FILE_NAME, GlinerFiles, build_gliner_from_config
from ..adapters.settings import Settings
from ..analysis.recall_ceiling import WordAlignedSpan
from ..extras import import_optional
from ..messages.errors import InputError, quote_value
from ..models import Pin
from ..text.passage import Passage
from ..text.words import Word
from .config import TrainingConfig
from .trainable import Trainable, TrainingRow

#: The published checkpoints' limits, and less dropout, which suits a small encoder.
_NEW_HEAD_CONFIG = {"max_width": 12, "max_len": 384, "span_mode": "markerV0", "dropout": 0.1}
_MAX_HEAD_HIDDEN_SIZE = 512
#: The head's learning rate, as a multiple of the encoder's.
_HEAD_LEARNING_RATE_FACTOR = 5
_VALIDATION_BATCH_SIZE = 32


class SpanTrainable(GlinerBase, Trainable):
    """A trainable GLiNER span model."""

    def __init__(self, pin: Pin, directory: Path, download: bool) -> None:
        self.is_bare = not (directory / GLINER_CONFIG_FILE_NAME).is_file()
        if self.is_bare:
            self.identity = checkpoints.identify_checkpoint(pin.checkpoint, directory)
            model = _create_model_with_new_head(directory, self.identity["checkpoint"])
        else:
            files = GlinerFiles(pin, download)
            self.identity = files.identity
            model = files.build_model()
        class_name = type(model).__name__
        if class_name not in ("UniEncoderSpanGLiNER", "BiEncoderSpanGLiNER"):
            raise InputError(f"{pin.target} is a {class_name}. Only span models can be trained.")
        super().__init__(model.config.to_dict(), Settings())
        self.words_splitter = self.config["words_splitter_type"]
        self.attach_model(model.eval())

    def create_row(
        self,
        passage: Passage,
        words: Sequence[Word],
        spans: Sequence[WordAlignedSpan],
        prompts: Mapping[str, str],
    ) -> TrainingRow:
        return {
            "tokenized_text": [word.text for word in words],
            "ner": sorted([first, last, prompts[span.label]] for span, first, last in spans),
            # Without these, a row with no entity is prompted with an empty label.
            "ner_labels": list(dict.fromkeys(prompts.values())),
        }

    def find_misread_rows(self, rows: Sequence[TrainingRow]) -> Iterator[tuple[int, str]]:
        collate = self.create_collator(return_id_to_classes=True)
        sorted_indices = sorted(
            range(len(rows)), key=lambda index: len(rows[index]["tokenized_text"])
        )
        for row_indices in batched(sorted_indices, _VALIDATION_BATCH_SIZE):
            batch = collate([rows[row_index] for row_index in row_indices])
            for batch_index, row_index in enumerate(row_indices):
                row = rows[row_index]
                target_spans = _read_target_spans(batch, batch_index)
                if batch["words_mask"][batch_index].max() != len(row["tokenized_text"]):
                    message = "the tokenizer lost one of its words, which would shift its spans."
                    yield row_index, message
                elif target_spans != sorted(row["ner"]):
                    message = (
                        f"the collator supervises {quote_value(target_spans)}, not "
                        f"{quote_value(row['ner'])}."
                    )
                    yield row_index, message

    def build_steps(self, rows: Sequence[TrainingRow], recipe: TrainingConfig) -> list[list[Any]]:
        """Return each step's rows, with shuffled labels so that prompt order can't be learned."""
        lengths = [sum(map(self.count_subwords, row["tokenized_text"])) for row in rows]
        generator = random.Random(recipe.seed)

        def shuffle_labels(row: TrainingRow) -> TrainingRow:
            return row | {"ner_labels": generator.sample(row["ner_labels"], len(row["ner_labels"]))}

        steps = []
        for row_indices in recipe.batches(lengths):
            steps.append([shuffle_labels(rows[index]) for index in row_indices])
        return steps

    def create_collator(self, **options: Any) -> Callable[[list[Any]], Any]:
        """Return GLiNER's `SpanDataCollator` with `options`, wrapped to accept training rows."""
        collator = import_optional("gliner.data_processing.collator", "train").SpanDataCollator(
            self.library.config, self.library.data_processor, **options
        )
        # The bi-encoder's processor reads the labels from the key `ner_label`.
        return lambda rows: collator([{**row, "ner_label": row["ner_labels"]} for row in rows])

    def configure_trainer(
        self, recipe: TrainingConfig, directory: Path, **arguments: Any
    ) -> tuple[Any, Any]:
        patches.optimize_gliner(self.library.eval(), patches.TRAINING_PATCHES)
        if recipe.device == "cpu" and recipe.mixed_precision():
            patches.keep_lstm_in_fp32(self.library)
        learning_rate = recipe.learning_rate or (1e-4 if self.is_bare else 1e-5)
        trainer_class = import_optional("gliner.training", "train").Trainer
        training_arguments = self.library.create_training_args(
            str(directory),
            learning_rate=learning_rate,
            others_lr=_HEAD_LEARNING_RATE_FACTOR * learning_rate,
            bf16=recipe.mixed_precision(),
            **arguments,
        )
        return trainer_class, training_arguments

    def save_model(self, directory: Path) -> None:
        self.library.save_pretrained(directory, safe_serialization=True)


def _read_target_spans(batch: Mapping[str, Any], batch_index: int) -> list[list[Any]]:
    """Return the sorted [first word, last word, label] targets of one row of a collated `batch`."""
    labels_by_id = batch["id_to_classes"][batch_index]
    target_spans = []
    for span_index, column in batch["labels"][batch_index].nonzero().tolist():
        if batch["span_mask"][batch_index, span_index]:
            word_bounds = batch["span_idx"][batch_index, span_index].tolist()
            target_spans.append([*word_bounds, labels_by_id.get(column + 1, "")])
    return sorted(target_spans)


def _create_model_with_new_head(directory: Path, checkpoint_name: str) -> Any:
    encoder_config = checkpoints.read_config(directory / "config.json")
    encoder_size = encoder_config.get("hidden_size", _MAX_HEAD_HIDDEN_SIZE)
    head_size = min(encoder_size, _MAX_HEAD_HIDDEN_SIZE)
    config = _NEW_HEAD_CONFIG | {"model_name": str(directory), "hidden_size": head_size}
    model = build_gliner_from_config(config, pretrained_backbone=True)
    model.config.model_name = checkpoint_name
    model.config.encoder_config._name_or_path = checkpoint_name
    return model.float()

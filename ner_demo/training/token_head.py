"""A token classifier as the student. It is trained on the same subwords that inference produces."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..adapters import checkpoints, patches
from ..adapters.classifier.encoder import Encoder
from ..adapters.classifier.subwords import np
from ..adapters.classifier.token_classifier import TokenClassifier, read_tokenizer_limit
from ..adapters.errors import ExtractionError, LoadError
from ..adapters.settings import Settings
from ..adapters.torch_runtime import quiet_transformers, torch
from ..analysis.recall_ceiling import WordAlignedSpan
from ..core.spans import SpanKey
from ..extras import LazyModule
from ..messages.errors import format_list
from ..models import Pin
from ..text.passage import Passage
from ..text.words import Word, remove_invisible_characters
from . import letter_case
from .config import TrainingConfig
from .trainable import Trainable, TrainingRow

transformers = LazyModule("transformers", "train")
#: The class of a subword that the loss ignores.
_IGNORED_CLASS = -100
#: The best learning rate for MiniLM. A wider encoder needs a lower one: 5e-5 for BERT-base.
_REFERENCE_LEARNING_RATE = 2e-4
_REFERENCE_HIDDEN_SIZE = 384


class _Example(NamedTuple):
    """Two NumPy arrays: the token ID and the target class of each subword."""

    ids: Any
    classes: Any


class TokenTrainable(Encoder, Trainable):
    """A trainable Hugging Face token classifier with BIO tags."""

    def __init__(self, pin: Pin, directory: Path, labels: Sequence[str], ignore_case: bool) -> None:
        self.directory = directory
        self.identity = checkpoints.identify_checkpoint(pin.checkpoint, directory)
        tags = ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")]
        existing_tags = checkpoints.read_config(directory / "config.json").get("id2label") or {}
        self.is_bare = not set(tags) <= set(existing_tags.values())
        if not self.is_bare:
            tags = [existing_tags[class_id] for class_id in sorted(existing_tags, key=int)]
        self._library_tokenizer, self.library = _load_classifier(directory, tags, self.is_bare)
        # Training would update only the embeddings of the words in the training data, which would
        # drift away from all the others.
        self.library.get_input_embeddings().requires_grad_(False)
        if self.is_bare and not ignore_case:
            self._library_tokenizer = letter_case.add_case_embeddings(
                self._library_tokenizer, self.library
            )
        config = self.library.config.to_dict()
        TokenClassifier.__init__(self, config, Settings(), None, read_tokenizer_limit(directory))
        self._configure_runtime(config, Settings(), None)
        self._model = self.library
        self.words_splitter = "subwords"
        self.use_tokenizer(self._library_tokenizer.backend_tokenizer)

    def load(self) -> None:
        """Do nothing, since the constructor loads the model."""

    def _run_forward(self, model: Any, ids: Any, mask: Any) -> Any:
        self._device = str(model.device)  # The trainer moves the model to the training device.
        return super()._run_forward(model, ids, mask)

    def get_input_words(self, passage: Passage) -> list[Word]:
        _, indexed_words = self._tokenize_passage(passage)
        return [word for word, _ in indexed_words]

    def _tokenize_passage(self, passage: Passage) -> tuple[Any, list[tuple[Word, int]]]:
        """Return the subword IDs, and each word with the index of the subword that has its tag."""
        batch = self.encode_or_raise([passage], ())
        ids = np.array(batch[0].subwords.ids)
        word_arrays = self.find_batch_words(batch, ids)
        bounds = zip(word_arrays.starts.tolist(), word_arrays.ends.tolist(), strict=True)
        if passage.tokens:
            words = [passage.tokens[start] for start, _ in bounds]
        else:
            visible_text, source_offsets = remove_invisible_characters(passage.text)
            words = [
                Word(visible_text[start:end], source_offsets[start], source_offsets[end - 1] + 1)
                for start, end in bounds
            ]
        return ids, list(zip(words, word_arrays.subword_indices.tolist(), strict=True))

    def create_row(
        self,
        passage: Passage,
        words: Sequence[Word],
        spans: Sequence[WordAlignedSpan],
        prompts: Mapping[str, str],
    ) -> TrainingRow:
        row: TrainingRow = {
            "tokenized_text": [word.text for word in words],
            "ner": sorted([first, last, span.label] for span, first, last in spans),
        }
        if not passage.tokens:
            # Store the raw text, since a tokenizer may split "Lima," and "Lima ," differently.
            row["text"] = passage.text
        return row

    def _create_example(self, row: TrainingRow) -> _Example | None:
        """Return the example for `row`, or None if the tokenizer doesn't reproduce its words.

        A word's later subwords continue its tag, so that all aggregation strategies agree.
        """
        tokens = None if "text" in row else [Word(text, 0, 0) for text in row["tokenized_text"]]
        try:
            ids, indexed_words = self._tokenize_passage(Passage(row.get("text", ""), tokens))
        except ExtractionError:
            return None
        if [word.text for word, _ in indexed_words] != row["tokenized_text"]:
            return None
        word_starts = [subword_index for _, subword_index in indexed_words]
        content_end = len(ids)
        # A final special token, such as [SEP], has no class, unless it is the last word ([UNK]).
        if ids[-1] in self._library_tokenizer.all_special_ids and word_starts[-1] < len(ids) - 1:
            content_end -= 1
        boundaries = [*word_starts, content_end]
        classes = np.full(len(ids), _IGNORED_CLASS)
        classes[boundaries[0] : content_end] = self._tags.index("O")
        for first, last, label in row["ner"]:
            classes[boundaries[first] : boundaries[last + 1]] = self._tags.index(f"I-{label}")
            classes[boundaries[first]] = self._tags.index(f"B-{label}")
        return _Example(ids, classes)

    def find_misread_rows(self, rows: Sequence[TrainingRow]) -> Iterator[tuple[int, str]]:
        for index, row in enumerate(rows):
            if self._create_example(row) is None:
                yield index, "this model's tokenizer doesn't give its words."

    def build_steps(self, rows: Sequence[TrainingRow], recipe: TrainingConfig) -> list[list[Any]]:
        examples = list(filter(None, map(self._create_example, rows)))
        batches = recipe.batches([len(example.ids) for example in examples])
        swap_mentions = self._create_mention_swapper(examples, recipe)
        steps = []
        for example_indices in batches:
            steps.append([swap_mentions(examples[index]) for index in example_indices])
        return steps

    def _create_mention_swapper(
        self, examples: Sequence[_Example], recipe: TrainingConfig
    ) -> Callable[[_Example], _Example]:
        """Return a function that replaces mentions at random by others with the same label.

        Each is replaced with probability `recipe.swap_mentions`, so that no mention is learned in
        only one context.
        """
        generator = random.Random(recipe.seed)
        mentions_by_label = defaultdict(list)
        for example in examples:
            for start, end, label in self._find_mentions(example):
                mention = _Example(example.ids[start:end], example.classes[start:end])
                mentions_by_label[label].append(mention)

        def swap_mentions(example: _Example) -> _Example:
            # In reverse order, so that a replacement doesn't shift the remaining mentions.
            for start, end, label in reversed(self._find_mentions(example)):
                if generator.random() < recipe.swap_mentions:
                    replacement = generator.choice(mentions_by_label[label])
                    candidate = _replace_subwords(example, start, end, replacement)
                    if len(candidate.ids) <= self.max_input_length:
                        example = candidate
            return example

        return swap_mentions

    def _find_mentions(self, example: _Example) -> list[SpanKey]:
        """Return the (start, end, label) of each mention, in subword indices."""
        return self._tagset.decode_sentence(
            self._tags[class_id] if class_id >= 0 else "O" for class_id in example.classes.tolist()
        )

    def create_collator(self) -> Callable[[list[Any]], Any]:
        def collate_examples(examples: list[_Example]) -> dict[str, Any]:
            ids, classes = zip(*examples, strict=True)
            return {
                "input_ids": _pad_arrays(ids, self._pad_token_id),
                "attention_mask": _pad_arrays(map(np.ones_like, ids), 0),
                "labels": _pad_arrays(classes, _IGNORED_CLASS),
            }

        return collate_examples

    def configure_trainer(
        self, recipe: TrainingConfig, directory: Path, **arguments: Any
    ) -> tuple[Any, Any]:
        uses_mixed_precision = recipe.mixed_precision(by_default_on_cpu=True)
        if recipe.device == "cpu":
            patches.pool_dropout(self.library)
            if uses_mixed_precision:
                # The fused kernel's backward pass is six times slower in bfloat16.
                self.library.set_attn_implementation("eager")
        scale = min(1, _REFERENCE_HIDDEN_SIZE / self.library.config.hidden_size) ** 2
        default_learning_rate = _REFERENCE_LEARNING_RATE * scale
        if not self.is_bare:
            default_learning_rate /= 3
        return transformers.Trainer, transformers.TrainingArguments(
            str(directory),
            learning_rate=recipe.learning_rate or default_learning_rate,
            warmup_steps=arguments["max_steps"] // 10,
            weight_decay=0.01,
            bf16=uses_mixed_precision,
            report_to="none",
            **arguments,
        )

    def save_model(self, directory: Path) -> None:
        letter_case.merge_case_embeddings(self.library)
        self._library_tokenizer.model_max_length = self.max_input_length
        with quiet_transformers(transformers):
            self.library.save_pretrained(directory)
            self._library_tokenizer.save_pretrained(directory)


def _replace_subwords(example: _Example, start: int, end: int, replacement: _Example) -> _Example:
    return _Example(
        np.concatenate([example.ids[:start], replacement.ids, example.ids[end:]]),
        np.concatenate([example.classes[:start], replacement.classes, example.classes[end:]]),
    )


def _pad_arrays(arrays: Any, padding_value: int) -> Any:
    """Return the NumPy `arrays` as one tensor with the shape (batch size, maximum length)."""
    tensors = list(map(torch.from_numpy, arrays))
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding_value)


def _load_classifier(directory: Path, tags: Sequence[str], has_new_head: bool) -> tuple[Any, Any]:
    """Return the tokenizer and a model with one class for each of `tags`."""
    offline_options = {"local_files_only": True, "trust_remote_code": False}
    with quiet_transformers(transformers):
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **offline_options)
        config = transformers.AutoConfig.from_pretrained(directory, **offline_options)
        config.id2label = dict(enumerate(tags))
        config.label2id = {tag: class_id for class_id, tag in enumerate(tags)}
        # Attention dropout is slow on a CPU, and the other dropout layers regularize enough.
        for name in ("attention_probs_dropout_prob", "attention_dropout"):
            if name in vars(config):
                setattr(config, name, 0.0)
        model, loading_info = transformers.AutoModelForTokenClassification.from_pretrained(
            directory,
            config=config,
            dtype="float32",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **offline_options,
        )
    missing_keys = [
        key for key in loading_info["missing_keys"] if key.startswith(model.base_model_prefix)
    ]
    if missing_keys:
        raise LoadError(
            f"{directory} has no weights for {format_list(sorted(missing_keys), 3)}. Name a "
            "pretrained encoder."
        )
    if not getattr(tokenizer, "backend_tokenizer", None):
        raise LoadError(
            f"{directory} has no fast tokenizer, which training needs. Name another encoder."
        )
    if has_new_head:  # Otherwise an existing head of the same size would keep its weights.
        model.classifier.weight.data.normal_(std=0.02)
    return tokenizer, model.eval()

"""The interface that conversion and training require of a student, for either head."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..adapters.base import Adapter
from ..analysis.recall_ceiling import WordAlignedSpan
from ..text.passage import Passage
from ..text.words import Word
from .config import TrainingConfig

TrainingRow = dict[str, Any]


class Trainable(Adapter):
    """An adapter around a library's model whose weights can be trained."""

    #: The model object of transformers or GLiNER.
    library: Any
    #: Whether the head is newly initialized, so that the model finds nothing until it is trained.
    is_bare: bool
    #: The word splitter's name. Rows can be reused by any model with the same splitter.
    words_splitter: str

    @abstractmethod
    def get_input_words(self, passage: Passage) -> list[Word]:
        """Return the words of `passage` that the model makes predictions for."""

    @abstractmethod
    def create_row(
        self,
        passage: Passage,
        words: Sequence[Word],
        spans: Sequence[WordAlignedSpan],
        prompts: Mapping[str, str],
    ) -> TrainingRow:
        """Return the training row for `passage`, whose `spans` are aligned with `words`."""

    @abstractmethod
    def find_misread_rows(self, rows: Sequence[TrainingRow]) -> Iterator[tuple[int, str]]:
        """Yield (index, message) for each row whose training targets differ from its spans."""

    @abstractmethod
    def build_steps(self, rows: Sequence[TrainingRow], recipe: TrainingConfig) -> list[list[Any]]:
        """Return the examples of each training step, for all epochs."""

    @abstractmethod
    def create_collator(self) -> Callable[[list[Any]], Any]:
        """Return a function that converts the examples of one step to the model's inputs."""

    @abstractmethod
    def configure_trainer(
        self, recipe: TrainingConfig, directory: Path, **arguments: Any
    ) -> tuple[Any, Any]:
        """Return the library's trainer class, and training arguments that include `arguments`."""

    @abstractmethod
    def save_model(self, directory: Path) -> None:
        """Write a checkpoint to `directory` that the library loads without `ner_demo`."""

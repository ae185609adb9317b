"""The training hyperparameters, and the batching of training rows."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from ..adapters.torch_runtime import has_native_bfloat16
from ..messages.errors import InputError, require_choice

#: Rows are sorted by length within pools of this many batches, which keeps the batches varied.
_BATCHES_PER_POOL = 50
#: A batch holds at most `batch_size` times this many subwords, so long rows form small batches,
#: and a corpus of long documents still gets many steps.
_MAX_SUBWORDS_PER_ROW = 64
#: The head types: a GLiNER's span head, and a token classifier's.
HEADS = ("spans", "tokens")


@dataclass(frozen=True)
class TrainingConfig:
    """The training hyperparameters. Each is also a command-line flag.

    Attributes:
        epochs: The number of passes over the training rows.
        batch_size: The maximum number of rows in a batch. Long rows form smaller batches.
        learning_rate: The encoder's learning rate. The default depends on the head and the base:
            see docs/training.md.
        seed: The seed of the weight initialization, the row order and dropout.
        device: `cpu` or `cuda`.
        dtype: `float32`, or `bfloat16` for mixed precision. The default is mixed precision on a
            GPU that supports it and, for a token classifier, on such a CPU too.
        ignore_case: Whether an uncased encoder stays uncased. Otherwise a token classifier also
            learns letter case.
        swap_mentions: For a token classifier, the probability that a mention is replaced by
            another with the same label.

    Raises:
        InputError: If `dtype` is unknown, or a number is out of range.
    """

    epochs: int = 5
    batch_size: int = 16
    learning_rate: float | None = None
    seed: int = 0
    device: str = "cpu"
    dtype: str | None = None
    ignore_case: bool = False
    swap_mentions: float = 0.0

    def __post_init__(self) -> None:
        require_choice("dtype", self.dtype or "float32", ("float32", "bfloat16"))
        rate = self.learning_rate
        if not 0 <= self.swap_mentions <= 1:
            raise InputError("`--swap-mentions` must be from 0 to 1.")
        if min(self.epochs, self.batch_size) < 1 or not (rate is None or 0 < rate < 1):
            raise InputError(
                "`--epochs` and `--batch-size` must be at least 1, and `--learning-rate` from 0 "
                "to 1."
            )

    def mixed_precision(self, by_default_on_cpu: bool = False) -> bool:
        """Decide whether training uses bfloat16 mixed precision.

        Args:
            by_default_on_cpu: Whether a CPU with bfloat16 instructions uses it if `dtype` is None.

        Returns:
            True for mixed precision, and False for FP32.
        """
        if self.dtype:
            return self.dtype == "bfloat16"
        return (by_default_on_cpu or self.device != "cpu") and has_native_bfloat16(self.device)

    def batches(self, lengths: Sequence[int]) -> list[list[int]]:
        """Shuffle the rows into batches of similar length, which need little padding.

        Args:
            lengths: The length of each row, in subwords.

        Returns:
            The row indices of each training step, for all epochs.
        """
        generator = random.Random(self.seed)
        all_batches = []
        for _ in range(self.epochs):
            shuffled_indices = generator.sample(range(len(lengths)), len(lengths))
            epoch_batches = []
            for pool in batched(shuffled_indices, _BATCHES_PER_POOL * self.batch_size):
                epoch_batches += self._split_pool(pool, lengths)
            all_batches += generator.sample(epoch_batches, len(epoch_batches))
        return all_batches

    def _split_pool(self, pool: Sequence[int], lengths: Sequence[int]) -> list[list[int]]:
        """Sort the row indices in `pool` by length, and split them into batches."""
        max_subword_count = self.batch_size * _MAX_SUBWORDS_PER_ROW
        sorted_indices = sorted(pool, key=lengths.__getitem__)
        pool_batches = [sorted_indices[:1]]
        for index in sorted_indices[1:]:
            row_count = len(pool_batches[-1])
            padded_subword_count = (row_count + 1) * lengths[index]
            if row_count == self.batch_size or padded_subword_count > max_subword_count:
                pool_batches.append([])
            pool_batches[-1].append(index)
        return pool_batches

"""Assignment of each record to a split, by a hash of its text."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from ..data import annotations
from ..data.annotations import SPLITS, AnnotationFields
from ..io.log import lock_output
from ..io.serialize import compute_text_sha256
from ..io.text import StrPath
from ..messages.errors import InputError
from ..text.words import fold_case_and_spacing

DEFAULT_SHARES = (80, 10, 10)


def assign_splits(
    path: StrPath, shares: Sequence[float] = DEFAULT_SHARES, seed: int = 0
) -> Counter[str]:
    """Assign a split to each record without one, by a hash of its text, so duplicates share it.

    Args:
        path: The annotation file to update.
        shares: The relative sizes of the train, development and test splits.
        seed: The salt of the hash.

    Returns:
        The number of records that were assigned to each split.

    Raises:
        InputError: If `shares` isn't three non-negative numbers with a positive sum, or `path`
            isn't a valid annotation file.
    """
    if (
        len(shares) != len(SPLITS)
        or not all(0 <= share < 1e9 for share in shares)
        or not sum(shares)
    ):
        raise InputError("Give three shares, for train, development and test, as in 80 10 10.")
    path = Path(path)
    with lock_output(path):
        records = [annotation.record for annotation in annotations.read_annotations(path)]
        assigned_counts = fill_splits(records, shares, seed)
        annotations.write_annotations(path, records)
    return assigned_counts


def fill_splits(
    records: Sequence[AnnotationFields], shares: Sequence[float] = DEFAULT_SHARES, seed: int = 0
) -> Counter[str]:
    """Set `split` in each of `records` that has none. Return the number set, by split."""
    existing_splits = {
        fold_case_and_spacing(record["text"]): record["split"]
        for record in records
        if record.get("split")
    }
    assigned_counts: Counter[str] = Counter()
    for record in records:
        if not record.get("split"):
            text = fold_case_and_spacing(record["text"])
            record["split"] = existing_splits.get(text) or _compute_split(text, shares, seed)
            assigned_counts[str(record["split"])] += 1
    return assigned_counts


def has_default_splits(records: Sequence[AnnotationFields]) -> bool:
    """Return whether each record has the split that the default shares and seed give its text."""
    return all(
        record.get("split")
        == _compute_split(fold_case_and_spacing(record["text"]), DEFAULT_SHARES, 0)
        for record in records
    )


def _compute_split(text: str, shares: Sequence[float], seed: int) -> str:
    position = int(compute_text_sha256(f"{seed}:{text}")[:12], 16) / 16**12 * sum(shares)
    return SPLITS[sum(position >= boundary for boundary in accumulate(shares[:-1]))]

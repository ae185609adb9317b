"""Random sampling of records for review, and detection of the reviews that form a random sample.

All draws follow one pseudorandom permutation of the records, by a hash of their IDs. Any prefix of
it is a simple random sample, and a later draw extends an earlier one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..core.gold_policy import is_permitted
from ..data.annotations import Annotation
from ..io.serialize import compute_text_sha256
from .splits import has_default_splits

RANDOM = "random"


@dataclass(frozen=True)
class RandomSample:
    """The reviews on which the teacher can be scored without selection bias."""

    #: The reviewed records that are a random sample of the pool, or the whole pool.
    annotations: Sequence[Annotation]
    #: The number of records that the sample represents.
    pool_size: int
    #: The first record that was drawn and isn't reviewed. Later draws count only once it is.
    first_pending: Annotation | None = None


def shuffle_annotations(annotations: Iterable[Annotation]) -> list[Annotation]:
    """Return `annotations` in the order of the fixed pseudorandom permutation."""
    return sorted(
        annotations, key=lambda annotation: compute_text_sha256(f"order:{annotation.document_id}")
    )


def draw_prefix(annotations: Sequence[Annotation], budget: int) -> list[Annotation]:
    """Return the prefix of the permutation that holds `budget` unreviewed records.

    It includes reviewed records. Skipping them would leave a sample of only what an earlier
    selection by uncertainty passed over.
    """
    prefix = []
    unreviewed_count = 0
    for annotation in shuffle_annotations(annotations):
        if not annotation.is_marked_reviewed:
            unreviewed_count += 1
        if unreviewed_count > budget:
            break
        prefix.append(annotation)
    return prefix


def record_selection(annotations: Iterable[Annotation], order: str, pool_size: int) -> None:
    """Store in each record's `sampling` how it was selected. A random draw is never overwritten."""
    for annotation in annotations:
        if not _is_drawn(annotation):
            annotation.record["sampling"] = {"order": order, "pool_size": pool_size}


def find_random_sample(pool: Sequence[Annotation]) -> RandomSample:
    """Return the reviewed records that are a random sample of `pool`."""
    # If unreviewed records were deleted after an export, the rest isn't the whole pool.
    pool_size = max([len(pool), *map(_get_pool_size, pool)])
    if pool_size == len(pool) and all(map(_is_gold, pool)):
        return RandomSample(pool, pool_size)
    permutation = shuffle_annotations(pool)
    sampling_frames = [permutation]
    records = [annotation.record for annotation in pool]
    # Held-out records are a random part of the pool only if a hash assigned the splits.
    if any(map(_is_drawn, pool)) and has_default_splits(records):
        sampling_frames.append(
            [annotation for annotation in permutation if annotation.record["split"] != "train"]
        )
    sample: dict[str, Annotation] = {}
    first_pending = None
    for sampling_frame in sampling_frames:
        for annotation in sampling_frame:
            if not _is_drawn(annotation):
                break
            if not _is_gold(annotation):
                first_pending = first_pending or annotation
                break
            sample[annotation.document_id] = annotation
    return RandomSample(list(sample.values()), pool_size, first_pending)


def _is_gold(annotation: Annotation) -> bool:
    return is_permitted(annotation.label_source, "scoring")


def _is_drawn(annotation: Annotation) -> bool:
    sampling = annotation.record.get("sampling")
    return bool(sampling and sampling["order"] == RANDOM)


def _get_pool_size(annotation: Annotation) -> int:
    sampling = annotation.record.get("sampling")
    return int(sampling["pool_size"]) if sampling else 0

"""Select the datasets that a track is ranked on, and the required signature of each."""

from collections import Counter
from collections.abc import Sequence

from .cells import BoardCell

#: The signature of each dataset on which a model has a complete result.
_Profile = frozenset[tuple[str, str]]


def select_ranking_basis(cells: Sequence[BoardCell]) -> dict[str, str | None]:
    """Return the datasets to rank on, each with the signature that a ranked result must have.

    Adding results to a board must not undo its ranking. So the first bench among `cells` decides,
    and without one the models with the most complete results do. A further dataset counts if all
    those models have it. A signature is None if the dataset has no result.
    """
    bench_index = next((cell.bench_index for cell in cells if cell.bench_index), None)
    reference_cells = [cell for cell in cells if cell.bench_index == bench_index]
    reference_profiles = _build_profiles(reference_cells)
    profile_counts = Counter(reference_profiles.values())
    profile = max(
        profile_counts, key=lambda key: (len(key), profile_counts[key]), default=frozenset()
    )
    signatures = dict(profile)
    if profile:
        all_profiles = _build_profiles(cells)
        models = [model for model in reference_profiles if reference_profiles[model] == profile]
        signatures |= frozenset.intersection(*(all_profiles[model] for model in models))
    basis: dict[str, str | None] = dict(signatures)
    if bench_index or not profile:  # A plan's dataset counts even if no model completed it.
        common_signatures = find_common_signatures(reference_cells)
        for cell in reference_cells:
            basis.setdefault(cell.dataset.name, common_signatures.get(cell.dataset.name))
    return basis


def find_common_signatures(cells: Sequence[BoardCell]) -> dict[str, str]:
    """Return each dataset's most frequent signature."""
    counts = Counter((cell.dataset.name, cell.score.signature) for cell in cells if cell.score)
    return dict(pair for pair, _ in reversed(counts.most_common()))


def _build_profiles(cells: Sequence[BoardCell]) -> dict[str, _Profile]:
    profiles: dict[str, _Profile] = {}
    for cell in cells:
        if cell.score and cell.is_complete:
            profile = profiles.get(cell.model, frozenset())
            profiles[cell.model] = profile | {(cell.dataset.name, cell.score.signature)}
    return profiles

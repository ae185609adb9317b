"""A track: the datasets over which models are ranked together. Tracks are never combined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..analysis.masking_shares import LEAKED, describe_masking_trade_off
from ..core.signature import diff_signatures
from ..data.catalog.registry import FAMILIES
from ..messages.errors import format_count, format_list
from ..rendering.display import format_percent
from ..scoring.comparison_result import get_unit_name
from ..scoring.counts import SCHEMES
from ..scoring.metrics import Metric
from ..scoring.ranking import DatasetResults, Ranking, RankingEntry, compute_mean_ranks, rank_models
from ..statistics.estimates import Estimate
from ..statistics.significance import Relation
from .basis import find_common_signatures, select_ranking_basis
from .cells import BoardCell, BoardDataset, CellResult, compute_throughput

PROTOCOL_NOTE = (
    "Within a track, models are ranked by F1 on each dataset, and the ranks are averaged. "
    "PII tracks are also ranked by the leaked plus the overmasked share. A model "
    "is ranked only with full coverage of all the track's datasets, under the same protocol. "
    "Intervals are 95% intervals over documents, and models that share a letter can't "
    "be told apart. These scores can't be compared with figures in papers, which use other "
    "splits, samples, label names and scorers."
)
_TAB_BY_ROLE = {
    "general": "General",
    "multilingual": "Multilingual",
    "pii": "PII",
    "biomedical": "Biomedical",
}
_MULTILINGUAL_TAB = _TAB_BY_ROLE["multilingual"]
_OTHER_TAB = "Other data"
_FAMILY_INDICES = {family: index for index, family in enumerate(FAMILIES)}


@dataclass(frozen=True)
class Track:
    """The results of models on a group of datasets, and their rankings.

    A measure is the name of a ranking criterion: a scheme (for its F1), "leaked", or the name of
    `extra_metric`.

    Attributes:
        tab: The tab of the HTML page that shows the track.
        name: The track's name.
        cells: The cell of each (model name, dataset name) pair.
    """

    tab: str
    name: str
    cells: dict[tuple[str, str], BoardCell]
    _rankings: dict[str, Ranking] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def title(self) -> str:
        """The heading of the track's tables."""
        return f"{self.name}: ranked on {format_count(len(self.ranked_datasets), 'dataset')}"

    @cached_property
    def datasets(self) -> list[BoardDataset]:
        """All datasets of the track, sorted by language family."""
        datasets_by_name = {cell.dataset.name: cell.dataset for cell in self.cells.values()}
        return sorted(
            datasets_by_name.values(),
            key=lambda dataset: _FAMILY_INDICES.get(dataset.family or "", len(FAMILIES)),
        )

    @cached_property
    def models(self) -> list[str]:
        """The names of all models, ranked or not."""
        return list(dict.fromkeys(model for model, _ in self.cells))

    @cached_property
    def _basis(self) -> dict[str, str | None]:
        # English has a separate track, so Multilingual doesn't rank on it.
        excluded_language = "en" if self.tab == _MULTILINGUAL_TAB else ""
        cells = [cell for cell in self.cells.values() if cell.dataset.language != excluded_language]
        return select_ranking_basis(cells)

    @cached_property
    def ranked_datasets(self) -> list[str]:
        """The names of the datasets over which ranks are averaged."""
        return [dataset.name for dataset in self.datasets if dataset.name in self._basis]

    @cached_property
    def reference_signatures(self) -> dict[str, str]:
        """The signature of the ranked results on each dataset, or else the most frequent one."""
        required = {name: signature for name, signature in self._basis.items() if signature}
        return find_common_signatures(list(self.cells.values())) | required

    def get_exclusion_reason(self, model: str, dataset: str) -> str | None:
        """Return the reason that the (`model`, `dataset`) result can't be ranked, or None."""
        cell = self.cells.get((model, dataset))
        if cell is None:
            return "not run"
        if cell.score is None:
            return "no result"
        if not cell.is_complete:
            return f"coverage {format_percent(cell.score.coverage)}"
        mismatches = diff_signatures(cell.score.signature, self.reference_signatures[dataset])
        return f"differs in {' and '.join(mismatches)}" if mismatches else None

    @cached_property
    def unranked_models(self) -> dict[str, str]:
        """Each model that is excluded from the ranking, with the reasons."""
        if not self.ranked_datasets:
            return dict.fromkeys(self.models, "the track has no data but English")
        reasons_by_model = {}
        for model in self.models:
            datasets_by_reason: dict[str, list[str]] = {}
            for dataset in self.ranked_datasets:
                if reason := self.get_exclusion_reason(model, dataset):
                    datasets_by_reason.setdefault(reason, []).append(dataset)
            if datasets_by_reason:
                reasons_by_model[model] = "; ".join(
                    f"{reason} on {format_list(datasets, 3)}"
                    for reason, datasets in datasets_by_reason.items()
                )
        return reasons_by_model

    @cached_property
    def ranked_models(self) -> list[str]:
        """The names of the ranked models, in input order."""
        return [model for model in self.models if model not in self.unranked_models]

    def get_results(self, model: str) -> list[CellResult]:
        """Return the results of `model` on the datasets of `ranked_datasets`."""
        cells = (self.cells.get((model, dataset)) for dataset in self.ranked_datasets)
        return [cell.result for cell in cells if cell and cell.result]

    @cached_property
    def _requested_metric(self) -> Metric:
        """The metric that the ranked models' runs ranked by, or the default if they disagree."""
        models = self.ranked_models or self.models
        metrics = {result.metric for model in models for result in self.get_results(model)}
        return metrics.pop() if len(metrics) == 1 else Metric()

    @property
    def extra_metric(self) -> Metric | None:
        """The metric that the runs requested, unless it is micro F1."""
        return self._requested_metric if self._requested_metric.name != "f1" else None

    @property
    def measures(self) -> tuple[str, ...]:
        """The measures that the track can be ranked by."""
        extra_measures = []
        if self.extra_metric:
            extra_measures.append(str(self.extra_metric))
        if self.tab == _TAB_BY_ROLE["pii"]:
            extra_measures.append(LEAKED)
        return (*extra_measures, *SCHEMES)

    @property
    def default_measure(self) -> str:
        """The measure that the HTML page shows first."""
        if self._requested_metric == Metric() or self.extra_metric:
            return self.measures[0]
        return self._requested_metric.scheme

    def select_measure(self, scheme: str | None) -> str:
        """Return the measure of the text tables: `scheme` if it is set, or else the runs' one."""
        if scheme:
            return scheme
        return str(self.extra_metric) if self.extra_metric else self._requested_metric.scheme

    def get_metric(self, measure: str) -> Metric:
        """Return the metric that `measure` names. `measure` must not be "leaked"."""
        return Metric(scheme=measure) if measure in SCHEMES else self._requested_metric

    def get_ranking(self, measure: str) -> Ranking | None:
        """Return the ranking by `measure`, or None if no model is ranked or the track lacks it."""
        if self.ranked_models and measure in self.measures and measure not in self._rankings:
            self._rankings[measure] = rank_models(
                self._collect_estimates(self.ranked_datasets, measure)
            )
        return self._rankings.get(measure)

    def get_ranking_entries(self, measure: str = "strict") -> list[RankingEntry]:
        """Return the entries of the ranking by `measure`, best first, or `[]` if there is none."""
        ranking = self.get_ranking(measure)
        return ranking.entries if ranking else []

    def compute_family_ranks(self, measure: str = "strict") -> dict[str, dict[str, float]]:
        """Return the models' mean ranks in each language family that all ranked models cover.

        The result is empty for every track but Multilingual.
        """
        if self.tab != _MULTILINGUAL_TAB or not self.ranked_models:
            return {}
        ranks_by_family = {}
        for family in FAMILIES:
            datasets = [dataset.name for dataset in self.datasets if dataset.family == family]
            has_exclusion = any(
                self.get_exclusion_reason(model, dataset)
                for model in self.ranked_models
                for dataset in datasets
            )
            if datasets and not has_exclusion:
                estimates = self._collect_estimates(datasets, measure)
                ranks_by_family[family] = compute_mean_ranks(estimates)
        return ranks_by_family

    def _collect_estimates(self, datasets: Iterable[str], measure: str) -> list[DatasetResults]:
        estimates: list[DatasetResults] = []
        for dataset in datasets:
            estimates.append(
                {
                    model: self._get_estimates(model, dataset, measure)
                    for model in self.ranked_models
                }
            )
        return estimates

    def _get_estimates(self, model: str, dataset: str, measure: str) -> dict[str, Estimate]:
        result = self.cells[model, dataset].result
        assert result
        if measure == LEAKED:
            return result.masking_shares.compute_accuracies()
        return {measure: result.score.get_estimate(self.get_metric(measure))}

    def describe_leader(self, measure: str) -> str:
        """Return the leader by `measure`, its significance, and the fastest equivalent model."""
        ranking = self.get_ranking(measure)
        if ranking is None:
            return "No model could be ranked."
        models = [entry.model for entry in ranking.entries]
        if len(models) == 1:
            return f"Only {models[0]} is ranked."
        best_rank = ranking.entries[0].mean_rank
        best_models = [entry.model for entry in ranking.entries if entry.mean_rank == best_rank]
        leader = min(best_models, key=ranking.is_beaten)
        relations = {
            model: ranking.get_relation(leader, model) for model in models if model != leader
        }
        unbeaten_models = [model for model in relations if relations[model] is not Relation.BETTER]
        if ranking.is_beaten(leader):
            claim = "has the best mean rank"
        elif set(best_models).isdisjoint(unbeaten_models):
            claim = "leads"
        else:
            claim = "shares the lead"
        if measure == LEAKED:
            claim += " in leaked plus overmasked share"
        task = self.get_results(leader)[0].score.task
        if reason := ranking.significance.describe_insufficient_data(get_unit_name(task)):
            return f"{leader} {claim}. {reason}"
        if not unbeaten_models:
            return f"{leader} {claim}, and its lead is real."
        verdict = ranking.significance.describe_system(leader, unbeaten_models, ranking.measures)
        sentences = [f"{leader} {claim}.", verdict]
        for model in unbeaten_models:
            sentences.append(_describe_trade_off(ranking, leader, model))
        tied_models = [model for model in unbeaten_models if relations[model] is Relation.UNDECIDED]
        sentences.append(self._describe_fastest(ranking, [leader, *tied_models]))
        return " ".join(filter(None, sentences))

    def _describe_fastest(self, ranking: Ranking, models: Sequence[str]) -> str:
        """Name the fastest of `models`, excluding any that another model is better than."""
        speeds = {}
        for model in models:
            if ranking.is_beaten(model):
                continue
            if speed := compute_throughput(self.get_results(model)):
                speeds[model] = speed
        if len(speeds) < 2:
            return ""
        fastest_model = max(speeds, key=speeds.__getitem__)
        decimal_count = 1 if speeds[fastest_model] < 100 else 0
        rate = f"{speeds[fastest_model]:,.{decimal_count}f}"
        return f"The fastest of these is {fastest_model}, at {rate} documents a second."


def _describe_trade_off(ranking: Ranking, model_a: str, model_b: str) -> str:
    """Return where each of two models is better, or "" unless they have a trade-off."""
    if ranking.get_relation(model_a, model_b) is not Relation.TRADE_OFF:
        return ""
    if LEAKED in ranking.measures:
        trade_off = describe_masking_trade_off(ranking.significance, model_a, model_b)
        if trade_off:
            return trade_off
    return f"Which of {model_a} and {model_b} is better depends on the dataset."


def group_into_tracks(cells: Iterable[BoardCell]) -> list[Track]:
    """Return the tracks of `cells`, sorted by tab and then by name."""
    tracks: dict[tuple[str, str], Track] = {}
    for cell in cells:
        tab, name = _get_track_key(cell.dataset)
        track = tracks.setdefault((tab, name), Track(tab, name, {}))
        track.cells[cell.model, cell.dataset.name] = cell
    tabs = [*_TAB_BY_ROLE.values(), _OTHER_TAB]
    return sorted(tracks.values(), key=lambda track: (tabs.index(track.tab), track.name))


def _get_track_key(dataset: BoardDataset) -> tuple[str, str]:
    """Return the tab and the name of the track that `dataset` belongs to."""
    if dataset.role not in _TAB_BY_ROLE:
        # Without a role, it is unknown which other datasets it could be averaged with.
        return _OTHER_TAB, dataset.name
    tab = _TAB_BY_ROLE[dataset.role]
    if dataset.role in ("pii", "biomedical"):
        return tab, f"{tab} ({dataset.language})"
    if dataset.role == "general" and dataset.language == "en":
        return tab, "General (English)"
    return _MULTILINGUAL_TAB, "Multilingual"

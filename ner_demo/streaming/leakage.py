"""What each policy lets through, judged from the text that it really releases."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

from ..analysis.masking_shares import (
    MaskingShares,
    count_masking_characters,
    describe_masking_trade_off,
)
from ..core.dataset import Dataset, Document
from ..core.gold_policy import select_gold
from ..core.spans import Span
from ..inference.provenance import collect_provenance
from ..inference.store import Store
from ..messages.errors import InputError, format_count, format_list
from ..messages.progress import ProgressLogger
from ..rendering.display import (
    Renderable,
    Table,
    build_legend,
    format_interval_cell,
    format_p_value,
)
from ..scoring.comparison_result import get_unit_name
from ..scoring.ranking import compare_systems, compute_mean_ranks
from ..scoring.task import Task
from ..statistics.descriptive import compute_percentile, safe_divide
from ..statistics.estimates import Estimate
from ..statistics.significance import Significance, describe_verdict
from .buffered import BufferedPII
from .detector import Detector
from .incremental import IncrementalPII
from .policy import KEEP, Policy
from .stream import Stream

FORMAT = "ner-demo-leakage"
VERSION = 1
HOLD_BACKS = (20, 40, 80, 160)
CHUNK_SIZE = 4

_TALLIED = ("gold", "leaked_whole", "leaked_in_part")


@dataclass(frozen=True, repr=False)
class Leakage(Renderable):
    #: The buffered policy's figures, with those of each hold-back under `incremental`.
    figures: dict[str, Any]
    #: The buffered policy's shares, for comparing detectors.
    shares: MaskingShares
    #: What intervals and tests treat as independent: `document` or `group`.
    unit_name: str

    def to_dict(self) -> dict[str, Any]:
        return self.figures

    def build_blocks(self) -> list[str | Table]:
        top = self.figures
        named = [
            ("buffered", top),
            *((f"hold back {p['hold_back']}", p) for p in top["incremental"]),
        ]
        rows = [
            [
                name,
                *(
                    f"{own[f'{what}_share']:.4f} {format_interval_cell(*own[f'{what}_interval'])}"
                    for what in ("leaked", "overmasked")
                ),
                *(f"{own['entities'][how]:,}" for how in ("leaked_whole", "leaked_in_part")),
                *(f"{own['delay_characters'][share]:,}" for share in ("p50", "p95")),
            ]
            for name, own in named
        ]
        header = [
            "policy",
            "leaked share",
            "overmasked share",
            "whole",
            "in part",
            "delay p50",
            "p95",
        ]
        labels = [
            [label, *(f"{own[how]:,}" for how in _TALLIED), f"{own['leaked_share']:.4f}"]
            for label, own in top["labels"].items()
        ]
        policies = Table(header, rows)
        return [
            f"{top['model']['name']} on {top['dataset']['name']}: "
            f"{format_count(top['documents'], 'document')}, {top['chunk_size']} characters a "
            "chunk.",
            f"Asked for: {format_list(top['asked_for'], 40)}.",
            policies,
            "Shares count non-space characters, whatever their label. Whole and in part count "
            "leaked entities. Delays are in characters. These figures are not span F1.",
            Table(["buffered, by label", "entities", "whole", "in part", "leaked share"], labels),
            *build_legend(policies),
            *([_leak_table(top["leaks"])] if top.get("leaks") else []),
        ]


@dataclass(frozen=True, repr=False)
class LeakageComparison(Renderable):
    """Several detectors on one dataset. Its file is the first one's, with the others added."""

    detectors: list[Leakage]

    @cached_property
    def _accuracies(self) -> dict[str, dict[str, Estimate]]:
        """By detector. One whose name is taken gets a number."""
        accuracies: dict[str, dict[str, Estimate]] = {}
        for number, detector in enumerate(self.detectors, 1):
            name = detector.figures["model"]["name"]
            unique_name = f"{name} #{number}" if name in accuracies else name
            accuracies[unique_name] = detector.shares.compute_accuracies()
        return accuracies

    @cached_property
    def significance(self) -> Significance:
        """The verdicts that a PII track gives on the same counts. A scope is a share's name."""
        return compare_systems([self._accuracies])

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        """Each pair's difference in both shares."""
        comparisons = []
        for share_name in MaskingShares._fields:
            for a, b in combinations(self._accuracies, 2):
                # B's accuracy minus A's equals A's share minus B's.
                test = self.significance.compute_difference(b, a, share_name)
                comparisons.append(
                    {
                        "measure": share_name,
                        "a": a,
                        "b": b,
                        "difference": test.difference,
                        "interval": test.interval,
                        "p": test.p,
                        "p_holm": test.p_holm,
                        "testable": test.testable,
                    }
                )
        return comparisons

    def describe_verdicts(self) -> list[str]:
        """Return the verdict on each pair of detectors, which weighs both shares."""
        mean_ranks = compute_mean_ranks([self._accuracies])
        ranking = sorted(mean_ranks, key=mean_ranks.__getitem__)
        unit_name = self.detectors[0].unit_name
        lines = self.significance.describe_ranking(ranking, unit_name, MaskingShares._fields)
        for a, b in combinations(ranking, 2):
            if trade_off := describe_masking_trade_off(self.significance, a, b):
                lines.append(trade_off)
        return lines

    def to_dict(self) -> dict[str, Any]:
        first, *others = (own.to_dict() for own in self.detectors)
        return first | ({"others": others, "comparisons": self.comparisons} if others else {})

    def build_blocks(self) -> list[str | Table]:
        blocks = [block for own in self.detectors for block in (*own.build_blocks(), "")]
        rows = [
            [
                *(own["measure"], own["a"], own["b"], f"{own['difference']:+.4f}"),
                *(format_interval_cell(*own["interval"]), format_p_value(own["p_holm"])),
                describe_verdict(own["p_holm"], own["testable"]),
            ]
            for own in self.comparisons
        ]
        header = ["buffered", "A", "B", "A minus B", "95% interval", "Holm p", "real"]
        if rows:
            blocks += [*self.describe_verdicts(), Table(header, rows, text_columns=3)]
        return blocks


def _leak_table(leaks: list[dict[str, Any]]) -> Table:
    rows = [
        [own["document_id"], f"{own['start']}..{own['end']}", own["label"], own["readable"]]
        for own in leaks
    ]
    return Table(["leaked in document", "at", "label", "readable"], rows, text_columns=4)


def measure(
    dataset: Dataset,
    model: Any,
    labels: Iterable[str] | None = None,
    *,
    hold_backs: Sequence[int] = HOLD_BACKS,
    chunk_size: int = CHUNK_SIZE,
    policy: Policy | None = None,
    details: bool = False,
) -> Leakage:
    """Replay each document through both policies. Every gold span counts as PII.

    With `details`, the result lists each item that leaked. Otherwise it holds no text.
    """
    if chunk_size < 1 or min(hold_backs, default=0) < 0:
        raise InputError("`--chunk-size` must be at least 1, and `--hold-back` at least 0.")
    dataset = select_gold(dataset, log=True)
    task, detector = (
        Task.from_gold(dataset, None),
        _Remembering(model, labels, Policy.read(policy), dataset),
    )
    cap = (
        IncrementalPII.MAX_CHARACTERS
        + max(len(document.text) for document in dataset)
        + max([0, *hold_backs])
    )

    def replayed(name: str, kind: Callable[..., Stream]) -> _Tally:
        tally = _Tally()
        with ProgressLogger(name, len(dataset)) as progress:
            for document in dataset:
                tally.add(
                    document,
                    partial(kind, detector, max_characters=cap, policy=unmarked),
                    chunk_size,
                )
                progress.add_completed()
        return tally

    # A label's own mask would change the text's length, and only keeping it matters here.
    unmarked = policy and replace(
        policy, labels={k: v for k, v in policy.labels.items() if v == KEEP}
    )
    buffered = replayed("buffered", BufferedPII)
    figures = buffered.figures(task) | ({"leaks": buffered.leaks} if details else {})
    incremental = [
        {"hold_back": size}
        | replayed(f"hold back {size}", partial(IncrementalPII, hold_back=size)).figures(task)
        for size in sorted(set(hold_backs))
    ]
    used = detector.model
    about = {
        "dataset": dataset.description(),
        "documents": len(dataset),
        "model": {
            "name": used.name,
            "identity": used.adapter.identity,
            **asdict(used.get_answer_settings()),
        },
        "asked_for": list(detector.wanted.prompts),
        "chunk_size": chunk_size,
        "provenance": collect_provenance(),
    }
    header = {"format": FORMAT, "version": VERSION, "policy": "buffered"}
    shares = MaskingShares.from_counts([buffered.rows], task.groups)
    all_figures = header | figures | {"incremental": incremental} | about
    return Leakage(all_figures, shares, get_unit_name(task))


class _Remembering(Detector):
    """A detector that precomputes each whole document's spans in batches, for all policies."""

    def __init__(
        self, model: Any, labels: Iterable[str] | None, policy: Policy, dataset: Dataset
    ) -> None:
        super().__init__(model, labels, policy)
        texts = [document.text for document in dataset]
        with ProgressLogger(self.model.name, len(texts)) as progress:
            predictions = self.model.pipe(texts, self.wanted, store=Store(progress=progress))
            self._known = dict(zip(texts, map(self.checked, predictions), strict=True))

    def detect(self, text: str) -> Sequence[Span]:
        return self._known[text] if text in self._known else super().detect(text)


@dataclass
class _Tally:
    #: For each document: leaked and all PII characters, then masked and all other characters.
    rows: list[tuple[int, ...]] = field(default_factory=list)
    labels: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    delays: list[int] = field(default_factory=list)
    leaks: list[dict[str, Any]] = field(default_factory=list)

    def add(self, document: Document, policy: Callable[..., Stream], chunk_size: int) -> None:
        text, released = document.text, list[str]()
        sign = next(chr(code) for code in range(0xE000, 0x110000) if chr(code) not in text)
        with policy(mask=lambda span: sign * len(span.text)) as stream:
            for head in range(chunk_size, len(text) + 2 * chunk_size, chunk_size):
                chunk = text[head - chunk_size : head]
                piece = stream.feed(chunk) if chunk else stream.finish()
                behind = min(head, len(text)) - len(released) - 1
                self.delays += [behind - n for n, char in enumerate(piece) if not char.isspace()]
                released += piece
        counted_places = {place for place, char in enumerate(text) if not char.isspace()}
        clear = {place for place in counted_places if released[place] != sign}
        for span in document.entities:
            own = counted_places.intersection(range(span.start, span.end))
            leaked = len(own & clear)
            if leaked:
                readable = "".join(released[span.start : span.end]).replace(sign, "*")
                self.leaks.append(
                    {"document_id": document.document_id, **span.to_dict(), "readable": readable}
                )
            self.labels[span.label].update(
                gold=1,
                leaked_whole=int(0 < leaked == len(own)),
                leaked_in_part=int(0 < leaked < len(own)),
                characters=len(own),
                leaked_characters=leaked,
            )
        self.rows.append(count_masking_characters(text, document.entities, counted_places - clear))

    def figures(self, task: Task) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        shares = MaskingShares.from_counts([self.rows], task.groups)
        for name, share in shares._asdict().items():
            error_count, total = share.sums[0]
            figures[f"{name}_share"] = share.value
            figures[f"{name}_interval"] = share.compute_interval()
            figures[f"{name}_characters"] = {"count": error_count, "of": total}
        return figures | {
            "entities": {how: sum(own[how] for own in self.labels.values()) for how in _TALLIED},
            "labels": {
                label: {how: own[how] for how in _TALLIED}
                | {"leaked_share": safe_divide(own["leaked_characters"], own["characters"])}
                for label, own in sorted(self.labels.items(), key=lambda item: -item[1]["gold"])
            },
            "delay_characters": {
                f"p{p}": compute_percentile(self.delays or [0], p) for p in (50, 95)
            },
        }

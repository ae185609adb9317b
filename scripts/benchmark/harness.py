"""Timing, checking and reporting, shared by every benchmark."""

import contextlib
import gc
import json
import math
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from ner_demo import InputError

#: Caches the models that take minutes to build.
WORK_DIRECTORY = Path("artifacts/benchmark")
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Result:
    """One measurement of this project and of a peer. Lower is better."""

    workload: str
    our_value: float
    peer_name: str
    peer_value: float
    #: The minimum `peer_value / our_value` that meets the goal, if there is a goal.
    target: float | None = None
    unit: str = "s"

    @property
    def speedup(self) -> float:
        """The peer's value as a multiple of ours."""
        return self.peer_value / self.our_value

    @property
    def meets_target(self) -> bool:
        """Whether `speedup` reaches `target`."""
        return self.target is None or self.speedup >= self.target

    def to_row(self) -> list[str]:
        """Return the cells of this result's table row."""
        target_cell = ""
        if self.target is not None:
            target_cell = f"{self.target:.3g}x {'met' if self.meets_target else 'MISSED'}"
        values = [f"{value:.3f} {self.unit}" for value in (self.our_value, self.peer_value)]
        return [self.workload, self.peer_name, *values, f"{self.speedup:.2f}x", target_cell]


def time_contenders(
    contenders: Mapping[str, Callable[[], Any]], rounds: int = 3
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each contender's best time and its output.

    The contenders are interleaved in every round, so that noise affects them equally.
    """
    best_seconds = dict.fromkeys(contenders, math.inf)
    outputs: dict[str, Any] = {}
    for _ in range(rounds):
        for name, run_contender in contenders.items():
            outputs.pop(name, None)
            gc.collect()
            start = time.perf_counter()
            outputs[name] = run_contender()
            best_seconds[name] = min(best_seconds[name], time.perf_counter() - start)
    return best_seconds, outputs


def assert_close(quantity: str, actual: float, expected: float, tolerance: float = 1e-9) -> None:
    """Raise AssertionError if our value of `quantity` differs from the peer's."""
    if abs(actual - expected) > tolerance:
        raise AssertionError(
            f"The outputs differ on {quantity}: ours is {actual}, the peer's {expected}."
        )


def compute_agreement(left: Iterable[Iterable[Any]], right: Iterable[Iterable[Any]]) -> float:
    """Return the F1 between two outputs, whose spans have the field order of `Span`."""
    left_keys = _collect_span_keys(left)
    right_keys = _collect_span_keys(right)
    if not left_keys:
        raise AssertionError("No span was predicted, so the outputs can't be compared.")
    return 2 * len(left_keys & right_keys) / (len(left_keys) + len(right_keys))


def _collect_span_keys(documents: Iterable[Iterable[Any]]) -> set[tuple[int, int, int, str]]:
    return {
        (index, start, end, label)
        for index, spans in enumerate(documents)
        for start, end, _, label, *_ in spans
    }


def measure_process(*arguments: object, stdin: Path | None = None) -> tuple[float, int]:
    """Run Python with `arguments`, and return its seconds and peak resident bytes.

    A small intermediate parent process excludes this process's memory from the peak.
    """
    parent_code = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", parent_code, sys.executable, *map(str, arguments)]
    input_bytes = stdin.read_bytes() if stdin else b""
    process = subprocess.run(command, capture_output=True, input=input_bytes)
    if process.returncode:
        raise AssertionError(f"{arguments} failed: {process.stderr.decode()[-2000:]}")
    seconds, max_rss = process.stdout.split()
    return float(seconds), int(max_rss) * (1 if sys.platform == "darwin" else 1024)


@dataclass(frozen=True)
class Timing:
    """What a contender's process reports."""

    seconds: float
    p50: float
    #: The total time of the texts that were run one at a time.
    unbatched_seconds: float
    peak_bytes: int
    #: Each text's spans, with the field order of `Span`.
    spans: list[list[Any]]


def time_in_subprocess(
    kind: str,
    texts: list[str],
    rounds: int = 2,
    unbatched_count: int = 0,
    source: Path = ROOT,
    timeout: float | None = None,
    **options: Any,
) -> Timing:
    """Time the contender `kind` of contender.py in a process of its own.

    `source` is the checkout that ner_demo is imported from.
    """
    job = {
        "kind": kind,
        "texts": texts,
        "rounds": rounds,
        "unbatched_count": unbatched_count,
        "options": options,
    }
    process = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("contender.py")],
        input=json.dumps(job, default=str).encode(),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(source)},
        timeout=timeout,
    )
    if process.returncode:
        raise AssertionError(f"{kind} failed: {process.stderr.decode()[-2000:]}")
    report = json.loads(process.stdout.splitlines()[-1])
    spans = [
        [(start, end, "", label) for start, end, label in text_spans]
        for text_spans in report["spans"]
    ]
    return Timing(**report | {"spans": spans})


@contextlib.contextmanager
def extract_release() -> Iterator[Path]:
    """Yield a temporary directory with the source of release 0.1.0."""
    content = subprocess.check_output(["git", "archive", "178041b", "ner_demo"], cwd=ROOT)
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(fileobj=BytesIO(content)) as archive,
    ):
        archive.extractall(directory, filter="data")
        yield Path(directory)


def get_data_path(relative_path: str) -> Path:
    """Return `relative_path` within the dataset directory, NER_DEMO_DATA."""
    if "NER_DEMO_DATA" not in os.environ:
        raise InputError("Set NER_DEMO_DATA to the dataset directory: see docs/performance.md.")
    return Path(os.environ["NER_DEMO_DATA"], relative_path)

"""Evaluation of PyTorch and the packages, through `evaluate` and with the same settings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..adapters.onnx import OnnxClassifier, OnnxGliner
from ..adapters.onnx.package import Package
from ..core.dataset import Dataset
from ..inference.loading import open_model
from ..inference.model import Model
from ..runs import Evaluation, Execution, Scoring, evaluate
from ..runs.storage.system import Timing
from ..scoring.result import Score
from .gate import SpanCounts, count_spans


class BackendResult(NamedTuple):
    """The result of PyTorch or of one package on a dataset."""

    score: Score
    spans: SpanCounts
    documents_per_second: float


@dataclass(frozen=True)
class ParityRunner:
    """The scoring and execution options that all compared models share."""

    scoring: Scoring
    execution: Execution

    def evaluate_models(
        self, dataset: Dataset, models: list[Model], output_path: Path | None = None
    ) -> Evaluation:
        """Run `models` on `dataset`, without reusing any stored record."""
        return evaluate(
            dataset,
            models,
            scoring=self.scoring,
            execution=self.execution,
            output=output_path,
            reuse="none",
        )

    def measure_model(self, dataset: Dataset, model: Model) -> BackendResult:
        """Return the score, the spans and the throughput of `model` on `dataset`."""
        evaluation = self.evaluate_models(dataset, [model])
        timing = evaluation.systems[model.name].timing or Timing()
        return BackendResult(
            score=evaluation.scores[model.name],
            spans=count_spans(evaluation.records[model.name]),
            documents_per_second=timing.documents_per_second or 0.0,
        )


class PackageModel(Model):
    """A model whose adapter runs an ONNX package."""

    adapter: OnnxClassifier | OnnxGliner


def load_without_self_test(name: str, package: Package, reference: Model) -> PackageModel:
    """Load `package` without its self-test, so that a broken one can still be compared."""
    settings = replace(reference.settings, threshold=reference.threshold)
    model = PackageModel(name, open_model(f"onnx:{package.directory}", settings).adapter, settings)
    model.adapter.is_self_test_enabled = False
    model.load()
    return model

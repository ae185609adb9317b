"""Stage 3 of `evaluate`: gets each system's predictions, and appends them to the log."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from ...adapters.errors import LoadError
from ..storage.log_writer import LogWriter, RunStore
from ..storage.system import Spending, Timing, Windowing
from .execution import Execution, record_load_failure, run_model
from .saved_outputs import SystemOutput
from .system_preparation import PendingModel, QueuedSystem
from .task_preparation import PreparedTask


@dataclass(frozen=True)
class SystemRunner:
    """Runs systems on one task. `reuse`, `resume` and `ledger` are as in `evaluate`."""

    prepared: PreparedTask
    execution: Execution
    log_writer: LogWriter
    _: KW_ONLY
    reuse: str
    resume: bool
    ledger: Path | None

    def get_predictions(self, queued: QueuedSystem) -> SystemOutput:
        """Run a model, or copy saved predictions to the log, and return the records."""
        if isinstance(queued, PendingModel):
            return self._run_pending_model(queued)
        self.log_writer.write_system(queued.system)
        self.log_writer.write_records(queued.system.name, queued.records)
        return queued

    def _run_pending_model(self, pending: PendingModel) -> SystemOutput:
        """Log the system's description before its records, and again with its measurements."""
        dataset = self.prepared.dataset
        request = self.prepared.request
        batch_size = self.execution.batch_size
        model = pending.model
        system = replace(pending.system, timing=Timing(batch_size))
        store = RunStore.from_runs(
            system.name,
            self.log_writer.earlier_runs,
            self.reuse,
            batch_size,
            log_writer=self.log_writer,
            resume=self.resume,
            ledger=self.ledger,
        )
        if isinstance(model, LoadError):
            self.log_writer.write_system(system)
            records, timing = record_load_failure(dataset, model, self.execution, store)
        else:
            system = replace(system, key=model.compute_run_key(request, batch_size))
            self.log_writer.write_system(system)
            records, timing = run_model(model, dataset, request, self.execution, store)
            system = replace(system, placement=model.placement)
        system = replace(
            system,
            timing=timing,
            usage=Spending.from_records(records),
            windows=Windowing.from_records(records),
        )
        self.log_writer.write_system(system)
        return SystemOutput(system, records)

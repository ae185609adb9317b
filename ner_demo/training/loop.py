"""The training loop for both heads: the model library's trainer, with resumable checkpoints."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..adapters.errors import is_out_of_memory
from ..adapters.torch_runtime import quiet_transformers
from ..extras import import_optional
from ..io.atomic import write_json
from ..messages.errors import InputError
from ..messages.progress import ProgressLogger, log_info
from .config import TrainingConfig
from .trainable import Trainable, TrainingRow

#: This file is written last, so a checkpoint without it is incomplete.
_HISTORY_FILENAME = "history.json"
_MIN_SAVE_INTERVAL_STEPS = 50
_MAX_SAVE_INTERVAL_STEPS = 1_000

#: A checkpoint's `step`, and its `f1` and best `threshold` on development data.
DevelopmentResult = dict[str, Any]


def run_training(
    model: Trainable,
    rows: Sequence[TrainingRow],
    recipe: TrainingConfig,
    checkpoints_directory: Path,
    evaluate_checkpoint: Callable[[], DevelopmentResult],
) -> list[DevelopmentResult]:
    """Train `model`, resuming from the last checkpoint if any, and load the best weights into it.

    Returns:
        The result of `evaluate_checkpoint` at each checkpoint, with its `step`.
    """
    transformers = import_optional("transformers", "train")
    import_optional("accelerate", "train")
    steps = model.build_steps(rows, recipe)
    history_paths = checkpoints_directory.glob(f"checkpoint-*/{_HISTORY_FILENAME}")
    last_history_path = max(history_paths, key=lambda path: _parse_step(path.parent), default=None)
    history: list[DevelopmentResult] = []
    last_checkpoint = None
    if last_history_path:
        history = json.loads(last_history_path.read_bytes())
        last_checkpoint = str(last_history_path.parent)
    completed_step_count = history[-1]["step"] if history else 0
    if completed_step_count:
        log_info(f"Resuming from step {completed_step_count:,} of {len(steps):,}.")
    progress = ProgressLogger("training", sum(map(len, steps[completed_step_count:])), "rows")

    class TrainingCallback(transformers.TrainerCallback):  # type: ignore[name-defined,misc]
        def on_step_end(self, _: Any, state: Any, control: Any, **__: Any) -> None:
            progress.add_completed(len(steps[state.global_step - 1]))

        def on_save(self, _: Any, state: Any, control: Any, **__: Any) -> None:
            step = state.global_step
            model.library.eval()
            history.append({"step": step} | evaluate_checkpoint())
            write_json(checkpoints_directory / f"checkpoint-{step}" / _HISTORY_FILENAME, history)
            _prune_checkpoints(checkpoints_directory, {step, get_best_result(history)["step"]})
            log_info(f"Step {step:,} of {len(steps):,}: development F1 {history[-1]['f1']:.4f}")

    collate = model.create_collator()
    base_trainer_class, training_arguments = _configure_trainer(
        model, recipe, checkpoints_directory, len(steps)
    )
    trainer_class = _create_prebatched_trainer_class(base_trainer_class)
    trainer = trainer_class(
        model=model.library,
        args=training_arguments,
        train_dataset=steps,
        data_collator=lambda batches: collate(batches[0]),
        callbacks=[TrainingCallback()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if completed_step_count < len(steps):
        with progress, quiet_transformers(transformers):
            trainer.train(resume_from_checkpoint=last_checkpoint)
    best_step = get_best_result(history)["step"]
    trainer._load_from_checkpoint(str(checkpoints_directory / f"checkpoint-{best_step}"))
    model.library.eval()
    return history


def get_best_result(history: Sequence[DevelopmentResult]) -> DevelopmentResult:
    """Return the result with the highest `f1`. In a tie, the later `step` wins."""
    return max(history, key=lambda result: (result["f1"], result["step"]))


def _create_prebatched_trainer_class(base_trainer_class: Any) -> Any:
    """Return a subclass that reads its dataset in order, and takes each item as a whole batch."""
    torch = import_optional("torch", "train")
    transformers = import_optional("transformers", "train")

    class Trainer(base_trainer_class):  # type: ignore[misc]
        def training_step(self, *arguments: Any, **options: Any) -> Any:
            # GLiNER's own step skips a batch that runs out of memory, even if that is every batch.
            try:
                return transformers.Trainer.training_step(self, *arguments, **options)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            raise InputError(
                f"Memory ran out at training step {self.state.global_step + 1:,}. Free some memory "
                "and run this again to resume, or use a lower `--batch-size` and a new `--output`."
            )

        def get_train_dataloader(self) -> Any:
            # With a separate generator, starting the loader doesn't advance the random state that
            # dropout uses, so a resumed run ends with the same weights as an uninterrupted one.
            loader = torch.utils.data.DataLoader(
                self.train_dataset, collate_fn=self.data_collator, generator=torch.Generator()
            )
            return self.accelerator.prepare(loader)

    return Trainer


def _configure_trainer(
    model: Trainable, recipe: TrainingConfig, checkpoints_directory: Path, step_count: int
) -> tuple[Any, Any]:
    """Return the library's trainer class and training arguments, after checking the device."""
    steps_per_epoch = step_count // recipe.epochs
    trainer_class, arguments = model.configure_trainer(
        recipe,
        checkpoints_directory,
        optim="adamw_torch_fused",
        per_device_train_batch_size=1,  # An item of the dataset is a whole batch.
        max_steps=step_count,
        save_steps=min(max(steps_per_epoch, _MIN_SAVE_INTERVAL_STEPS), _MAX_SAVE_INTERVAL_STEPS),
        save_total_limit=None,
        logging_strategy="no",
        disable_tqdm=True,
        seed=recipe.seed,
        use_cpu=recipe.device == "cpu",
    )
    if arguments.n_gpu > 1 or recipe.device.removesuffix(":0") != arguments.device.type:
        raise InputError(
            f"`--device {recipe.device}` can't be used here. Train on cpu, or on cuda with exactly "
            "one GPU named in CUDA_VISIBLE_DEVICES."
        )
    return trainer_class, arguments


def _parse_step(checkpoint_path: Path) -> int:
    """Return N for a directory named `checkpoint-N`."""
    return int(checkpoint_path.name.rpartition("-")[2])


def _prune_checkpoints(checkpoints_directory: Path, retained_steps: set[int]) -> None:
    for path in checkpoints_directory.glob("checkpoint-*"):
        if _parse_step(path) not in retained_steps:
            shutil.rmtree(path)

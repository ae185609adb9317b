"""Run the benchmarks.

Example: NER_DEMO_DATA=data python -m scripts.benchmark score tags
"""

import argparse
import contextlib
import os
import sys

from ner_demo import InputError
from ner_demo.rendering.display import Table

from . import (
    board_calibration,
    boards,
    calibration,
    claims,
    gold_errors,
    gpu,
    host,
    inference,
    masking,
    prompting,
    reading,
    scaling,
    scoring,
    seams,
    students,
    zero_shot,
)
from .harness import Result

BENCHMARKS = {
    "score": scoring.benchmark_spans,
    "tags": scoring.benchmark_tags,
    "trainer": scoring.benchmark_trainer_metrics,
    "interval": scoring.benchmark_interval,
    "one-document": scoring.benchmark_long_document,
    "runs": claims.benchmark_runs,
    "start-up": scoring.benchmark_start_up,
    "conll": reading.time_conll_reader,
    "formats": reading.time_format_readers,
    "million": reading.measure_million_sentences,
    "encoder": inference.benchmark_throughput,
    "runtimes": inference.compare_runtimes,
    "host": host.compare_with_release,
    "sparse": host.benchmark_sparse_model,
    "defaults": host.compare_defaults_with_fp32,
    "latency": inference.benchmark_latency,
    "cold-start": inference.benchmark_cold_start,
    "gliner": zero_shot.benchmark_gliner,
    "training": zero_shot.benchmark_training,
    "tokens": students.measure_training_speed,
    "distilled": students.measure_distilled_package,
    "llm": zero_shot.benchmark_llm_concurrency,
    "masking": masking.time_masking,
    "report": boards.time_report,
    "gpu": gpu.benchmark_gpu,
    "ray": boards.time_ray_overhead,
}
#: Benchmarks without a peer. Each returns a table of its own.
TABLES = {
    "prompting": prompting.tabulate_prompting,
    "reviews": students.compare_review_strategies,
    "calibration": calibration.tabulate_calibration,
    "board-calibration": board_calibration.tabulate_board_calibration,
    "slices": claims.tabulate_slice_false_alarms,
    "gold-errors": gold_errors.tabulate_gold_errors,
    "seams": seams.tabulate_seam_recall,
    "detectors": masking.tabulate_detectors,
    "leakage": masking.tabulate_leakage,
    "scaling": scaling.tabulate_scaling,
    "model-scaling": scaling.tabulate_model_scaling,
}


def main() -> int:
    """Run the named benchmarks, and return 1 if any of them misses its target."""
    all_names = [*BENCHMARKS, *TABLES]
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(all_names)}")
    names = parser.parse_args().names or all_names
    if unknown := [name for name in names if name not in all_names]:
        parser.error(f"there is no benchmark {unknown[0]}. Choose from: {', '.join(all_names)}")
    # Every contender gets cached bytecode, as it would once installed.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    results: list[Result] = []
    tables = []
    try:
        with contextlib.redirect_stdout(sys.stderr):
            for name in names:
                print(f"Running {name}...")
                if name in TABLES:
                    tables.append(TABLES[name]())
                else:
                    results += BENCHMARKS[name]()
    except InputError as error:
        parser.error(str(error))
    if results:
        header = ["work", "peer", "ours", "theirs", "theirs / ours", "target"]
        tables.append(Table(header, [result.to_row() for result in results], text_columns=2))
    print("\n\n".join(table.to_text() for table in tables))
    return 0 if all(result.meets_target for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())

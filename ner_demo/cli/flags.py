"""The flags that several commands share, so that each means the same in all of them."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..adapters.settings import (
    ALIGNMENTS,
    ANSWER_FORMATS,
    DECODERS,
    DTYPES,
    REASONING_EFFORTS,
    WORD_SOURCES,
    LlmOptions,
    Settings,
)
from ..core.dataset import Dataset
from ..core.offsets import CONVENTION_DESCRIPTIONS, DEFAULT_OFFSETS
from ..data import load_dataset, options
from ..data.formats import FORMATS
from ..inference.model import Model
from ..io.text import read_text, require_encoding
from ..messages.errors import InputError
from ..messages.option_names import use_message_context
from ..text.tags import REPAIR_POLICIES
from . import Arguments


class PairsAction(argparse.Action):
    """Collects `FROM=TO` arguments in a dict."""

    def __call__(self, parser: Any, arguments: Any, values: Any, flag: str | None = None) -> None:
        pairs = dict(getattr(arguments, self.dest) or {})
        for argument in values:
            pair_texts = argument.split(",") if argument.count("=") > 1 else [argument]
            for pair_text in pair_texts:
                key, _, value = map(str.strip, pair_text.partition("="))
                if not key or not value:
                    parser.error(f"{flag} takes {self.metavar}, not {pair_text!r}")
                if pairs.setdefault(key, value) != value:
                    parser.error(f"{flag} gives {key} two meanings: {pairs[key]} and {value}")
        setattr(arguments, self.dest, pairs)


class NamesAction(argparse.Action):
    """Collects names that are separated by spaces or commas in a list."""

    def __call__(self, parser: Any, arguments: Any, values: Any, flag: str | None = None) -> None:
        names = [name.strip() for value in values for name in value.split(",") if name.strip()]
        setattr(arguments, self.dest, [*(getattr(arguments, self.dest) or ()), *names])


def parse_column_numbers(text: str) -> list[int]:
    """Parse a comma-separated list of integers."""
    return [int(number) for number in text.split(",")]


def parse_batch_size(text: str) -> int | str:
    """Parse an integer or `auto`."""
    return text if text == "auto" else int(text)


# argparse reports a bad value as "invalid NAME value", with the name of the type function.
parse_column_numbers.__name__ = "columns"
parse_batch_size.__name__ = "batch_size"

#: The `add_argument` options of the flags that several groups or commands define.
_SHARED_FLAGS: dict[str, dict[str, Any]] = {
    "--download": {"action": "store_true", "help": "allow fetching what isn't cached"},
    "--device": {"help": "cpu (default), cuda, cuda:1, mps or auto"},
    "--words": {
        "choices": WORD_SOURCES,
        "help": "the gold's tokens (default), or the model's own words",
    },
    "--encoding": {"metavar": "NAME", "help": "default: utf-8"},
    "--offsets": {
        "metavar": "KIND[,KIND]",
        "help": (
            f"how offsets are counted: {DEFAULT_OFFSETS} (default), "
            f"{', '.join(CONVENTION_DESCRIPTIONS)}"
        ),
    },
    "--fields": {"nargs": "+", "action": PairsAction, "metavar": "FIELD=PATH"},
    "--labels": {"nargs": "+", "action": NamesAction, "metavar": "LABEL"},
    "--label-map": {"nargs": "+", "action": PairsAction, "metavar": "FROM=TO"},
    "--batch-size": {"type": parse_batch_size, "metavar": "N"},
    "--table": {
        "nargs": "+",
        "type": Path,
        "default": [],
        "metavar": "FILE",
        "help": "for a paper: .tex, .md or .csv",
    },
    "--resume": {
        "action": "store_true",
        "help": "reuse the records of python: and self-hosted models too, if they are unchanged",
    },
    "--allow-paid": {"action": "store_true", "help": "allow requests that cost money, within caps"},
    "--max-cost": {"type": float, "metavar": "USD", "help": "a hard ceiling, which lifts the caps"},
}


def create_flag_adder(group: Any) -> Callable[..., Any]:
    """Return an `add_argument` for `group` that takes a flag's defaults from `_SHARED_FLAGS`."""
    return lambda name, **overrides: group.add_argument(
        name, **(_SHARED_FLAGS.get(name, {}) | overrides)
    )


def add_dataset_format_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that specify how a dataset file is read."""
    group = parser.add_argument_group("reading files (docs/formats.md)")
    add_flag = create_flag_adder(group)
    add_flag("--format", choices=FORMATS, metavar="NAME", help=f"one of: {', '.join(FORMATS)}")
    add_flag("--encoding")
    add_flag("--offsets")
    add_flag("--repair", choices=REPAIR_POLICIES, help="for ill-formed tags (default: conlleval)")
    add_flag(
        "--tag-column",
        type=parse_column_numbers,
        metavar="N[,N]",
        help="from 1; several hold nested entities",
    )
    add_flag("--fields", help="for other JSON, or other headings")
    add_flag(
        "--class-names",
        nargs="+",
        action=NamesAction,
        metavar="TAG",
        help="each class number's tag",
    )
    add_flag(
        "--outside-tag", metavar="TAG", help="the tag of tokens outside any entity (default: O)"
    )
    add_flag(
        "--discontinuous",
        choices=options.DISCONTINUOUS_POLICIES,
        help="for brat's (default: error)",
    )
    add_flag(
        "--bad-spans",
        choices=options.BAD_SPAN_POLICIES,
        help="invalid or duplicate gold (default: error)",
    )
    add_flag("--annotator", metavar="NAME", help="whose answer counts: a name, first or last")
    add_flag("--label-set", choices=options.LABEL_SETS, help="which of Few-NERD's labels to keep")


def add_text_format_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that specify how unlabelled texts are read."""
    add_flag = create_flag_adder(parser.add_argument_group("reading texts (docs/models.md)"))
    add_flag(
        "--format",
        metavar="NAME",
        help="lines, whole (one text), jsonl, csv, or a dataset's format",
    )
    add_flag("--encoding")
    add_flag("--fields", help="where text and id are")


def add_selection_flags(group: Any) -> None:
    """Add `--limit`, `--sample` and `--seed`."""
    group.add_argument("--limit", type=int, metavar="N", help="the first N documents")
    group.add_argument("--sample", type=int, metavar="N", help="N documents drawn at random")
    group.add_argument("--seed", type=int, metavar="S", help="for what is drawn (default: 0)")


def add_model_flags(parser: argparse.ArgumentParser) -> Any:
    """Add the flags that configure a model, and return their argument group."""
    group = parser.add_argument_group("running models (docs/models.md)")
    add_flag = create_flag_adder(group)
    add_flag("--download")
    add_flag("--threshold", type=float, metavar="T", help="keep spans above T (GLiNER: 0.5)")
    add_flag("--words")
    add_flag("--decode", choices=DECODERS, help="a token classifier's tags (default: argmax)")
    add_flag("--device")
    add_flag("--dtype", choices=DTYPES, help="default: half precision on a GPU, float32 on a CPU")
    add_flag("--max-length", type=int, metavar="N", help="lower the model's limit to N subwords")
    add_flag(
        "--model-encoding",
        metavar="NAME",
        help="of a dictionary, guidelines or examples (default: --encoding)",
    )
    add_flag("--nested", action="store_true", help="allow a span inside another")
    add_flag(
        "--windows", action="store_true", help="read a text that is too long in overlapping parts"
    )
    add_flag(
        "--no-optimize",
        dest="optimize",
        action="store_false",
        help="use the libraries' plain paths",
    )
    return group


def add_label_flags(group: Any) -> None:
    """Add `--labels` and `--label-map`, as scoring uses them."""
    add_flag = create_flag_adder(group)
    add_flag("--labels", help="score only these")
    add_flag("--label-map", help="system=dataset label")


def add_execution_flags(group: Any) -> None:
    """Add `--batch-size`, `--repeats` and `--warmups`."""
    add_flag = create_flag_adder(group)
    add_flag("--batch-size", help="default: 1; auto is the fast path")
    add_flag("--repeats", type=int, metavar="N", help="passes over the dataset (default: 1)")
    add_flag(
        "--warmups", type=int, metavar="N", help="untimed calls first (default: 1; never paid)"
    )


def add_llm_flags(parser: argparse.ArgumentParser, include_seed: bool = True) -> None:
    """Add the flags that configure an LLM. Set `include_seed` to False if `parser` has `--seed`."""
    group = parser.add_argument_group("LLMs (docs/llms.md)")
    add_flag = create_flag_adder(group)
    add_flag("--allow-paid")
    add_flag("--max-cost")
    add_flag("--self-hosted", metavar="URL", help="your own OpenAI-compatible server")
    add_flag(
        "--concurrency", type=int, metavar="N", help="default: 16 with --max-cost, otherwise 1"
    )
    add_flag("--retries", type=int, metavar="N", help="with either of those two (default: 5)")
    add_flag(
        "--answer-format", choices=ANSWER_FORMATS, help="how spans are placed (default: words)"
    )
    add_flag("--guidelines", type=Path, metavar="FILE", help="label definitions for the prompt")
    add_flag("--temperature", type=float, metavar="T", help="default: none is sent")
    add_flag("--max-output-tokens", type=int, metavar="N", help="default: 2048")
    add_flag("--reasoning-effort", choices=REASONING_EFFORTS, help="default: none is sent")
    add_flag(
        "--align", choices=ALIGNMENTS, help="nearest: move a misplaced mention (default: strict)"
    )
    add_flag("--examples", metavar="GOLD", help="a file or a catalog name to draw examples from")
    add_flag("--shots", type=int, metavar="K", help="how many examples (default: 5)")
    if include_seed:
        add_flag("--seed", type=int, metavar="S", help="for --examples (default: 0)")
    add_flag("--context-size", type=int, metavar="TOKENS", help="if the model's isn't known")


def add_training_data_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that select the training data and the head."""
    parser.add_argument(
        "--head", choices=("spans", "tokens"), help="a GLiNER (default), or a token classifier"
    )
    add_flag = create_flag_adder(
        parser.add_argument_group("gold datasets, instead of reviewed records")
    )
    for split in ("train", "development", "test"):
        add_flag(f"--{split}", metavar="DATASET", help=f"the {split} split")
    add_flag("--leave-out", action="store_true", help="drop a text that a later split has too")
    add_flag("--words", default="gold")
    add_dataset_format_flags(parser)


def add_training_config_flags(parser: argparse.ArgumentParser, defaults: Any) -> None:
    """Add the flags for the fields of `TrainingConfig`. `defaults` is such a config."""
    add_flag = create_flag_adder(parser.add_argument_group("training (docs/training.md)"))
    add_flag(
        "--epochs",
        type=int,
        default=defaults.epochs,
        metavar="N",
        help=f"default: {defaults.epochs}",
    )
    add_flag("--batch-size", type=int, metavar="N", help="sentences a step (default: 16)")
    add_flag("--learning-rate", type=float, metavar="R", help="default: by the head and the base")
    add_flag("--seed", type=int, metavar="S", help="default: 0")
    add_flag(
        "--swap-mentions",
        type=float,
        default=defaults.swap_mentions,
        metavar="P",
        help=f"for others of their label (default: {defaults.swap_mentions:g})",
    )
    add_flag("--ignore-case", action="store_true", help="keep an uncased token classifier uncased")
    add_flag("--device")
    add_flag(
        "--dtype", choices=("float32", "bfloat16"), help="default: mixed precision where it is fast"
    )


def add_masking_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that specify what is masked, and how."""
    add_flag = create_flag_adder(parser)
    add_flag("--labels", help="default: all its PII labels")
    add_flag("--mask", choices=("characters", "tags", "placeholders"), help="default: characters")
    add_flag("--policy", type=Path, metavar="FILE.toml", help="your own masks, patterns and lists")
    add_flag(
        "--placeholders",
        type=Path,
        metavar="FILE",
        help="mask with placeholders, and keep them here",
    )


def add_ray_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--ray` and `--workers`."""
    add_flag = parser.add_argument_group("Ray (docs/scaling.md)").add_argument
    add_flag("--ray", nargs="?", const="local", metavar="ADDRESS", help="default: start Ray here")
    add_flag(
        "--workers", type=int, metavar="N", help="copies of a model (default: one a CPU or GPU)"
    )


@contextlib.contextmanager
def open_model_deployer(
    arguments: Arguments,
) -> Iterator[Callable[[Model], AbstractContextManager[Model]]]:
    """Yield a function that deploys a model: in this process, or on the cluster of `--ray`."""
    if arguments.ray is None:
        if arguments.workers is not None:
            raise InputError("--workers needs --ray.")
        yield contextlib.nullcontext
        return
    from ..inference.cluster import Cluster

    with Cluster(arguments.ray, arguments.workers) as cluster:
        yield cluster.deploy_model


def get_explicit_options(arguments: Arguments, options_class: type) -> dict[str, Any]:
    """Return the `arguments` that aren't None and are fields of the dataclass `options_class`."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(options_class)}
    return {name: value for name, value in values.items() if value is not None}


def load_dataset_from_flags(arguments: Arguments, reference: str | Path) -> Dataset:
    """Load `reference`, a file or a catalog name, with the read options in `arguments`."""
    read_options = get_explicit_options(arguments, options.ReadOptions)
    read_options.pop("subset", None)  # It applies only to predictions.
    return load_dataset(reference, download=arguments.download, **read_options)


def load_selected_documents(arguments: Arguments, reference: str) -> Dataset:
    """Load the dataset `reference`, and apply `--limit` or `--sample`."""
    full_dataset = load_dataset_from_flags(arguments, reference)
    return full_dataset.select(arguments.limit, arguments.sample, arguments.seed or 0)


def get_explicit_settings(arguments: Arguments) -> dict[str, Any]:
    """Return the model and LLM options in `arguments` that aren't None, by field name."""
    return get_explicit_options(arguments, Settings) | get_explicit_options(arguments, LlmOptions)


def build_settings(arguments: Arguments) -> Settings:
    """Build `Settings` from `arguments`, reading the files of `--guidelines` and `--examples`."""
    values = get_explicit_settings(arguments)
    if "model_encoding" in arguments:
        values.setdefault("model_encoding", getattr(arguments, "encoding", None) or "utf-8")
        require_encoding(values["model_encoding"])
    if "guidelines" in values:
        with use_message_context("reading a model's file"):
            text = read_text(values["guidelines"], values.get("model_encoding"))
        values["guidelines"] = text.strip()
    if "examples" in values:
        with use_message_context("reading a model's file"):
            values["examples"] = load_dataset(
                values["examples"],
                download=arguments.download,
                encoding=values.get("model_encoding", "utf-8"),
            )
    return Settings.from_mapping(values)

"""Fetch Few-NERD, or list, check, compare and convert datasets.

examples:
  python -m ner_demo.data --split test --limit 32     writes artifacts/few-nerd-test.json
  python -m ner_demo.data list --role biomedical
  python -m ner_demo.data check train.conll test.conll
  python -m ner_demo.data convert export.json --output gold.jsonl
  python -m ner_demo.data agree kim.conll lee.conll --output adjudicate.jsonl
  python -m ner_demo.data entry mine test=gold.jsonl >> my-catalog.toml
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import cli
from ..cli import flags
from ..io.atomic import write_json
from ..io.output_guard import OutputKind, require_writable
from ..io.tables import check_table_paths, save_tables
from ..messages.errors import InputError, format_count
from ..rendering.display import Table
from . import few_nerd
from .agreement import ADJUDICATION_NOTE, ADJUDICATION_OUTPUT_KIND, agree, save_adjudication
from .catalog import registry
from .catalog.download import is_available_locally
from .check import check_splits
from .convert import DATASET_OUTPUT_KIND, OUTPUT_FORMATS, save_dataset
from .formats.writers.tag_constraints import OVERLAP_POLICIES, WHITESPACE_POLICIES
from .loading import is_catalog_name
from .new_entry import format_catalog_entry
from .options import LABEL_SETS, ReadOptions


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    command = cli.create_command_parser("data", __doc__)
    _add_few_nerd_flags(command)
    command.set_defaults(job=_run_few_nerd)
    verbs = command.add_subparsers(title="verbs", metavar="VERB")
    _add_list_verb(verbs)
    check_parser = _add_check_verb(verbs)
    convert_parser = _add_convert_verb(verbs)
    agree_parser = _add_agree_verb(verbs)
    entry_parser = _add_entry_verb(verbs)

    for subparser in (command, check_parser, convert_parser, agree_parser):
        cli.add_overwrite_flag(subparser)
    for subparser in (check_parser, convert_parser):
        flags.create_flag_adder(subparser)("--download", help="fetch a catalog dataset")
        flags.add_selection_flags(subparser)
    for subparser in (check_parser, convert_parser, agree_parser, entry_parser):
        flags.add_dataset_format_flags(subparser)
    return command


def _add_few_nerd_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("Few-NERD (with no verb)")
    add = group.add_argument
    add("--split", choices=(*few_nerd.SPLITS, "dev"), default="test", help="default: test")
    add("--label-set", choices=LABEL_SETS, help="default: restricted (3 labels); 8 coarse, 66 fine")
    add("--parquet", type=Path, metavar="FILE", help="read a local shard instead of downloading")
    add("--output", type=Path, metavar="FILE", help="default: artifacts/few-nerd-SPLIT.json")
    flags.add_selection_flags(group)


def _add_list_verb(verbs: Any) -> None:
    subparser = cli.add_subcommand(
        verbs, "list", _run_list, "show the catalog", "list --family Slavic"
    )
    add = subparser.add_argument
    add("names", nargs="*", metavar="NAME", help="show these entries in full")
    add("--role", type=str.lower, choices=registry.ROLES, help="what it is used to test")
    families = [family.lower() for family in registry.FAMILIES]
    add("--family", type=str.lower, choices=families, help="of its language")
    add("--language", type=str.lower, metavar="CODE", help="such as en")


def _add_check_verb(verbs: Any) -> argparse.ArgumentParser:
    subparser = cli.add_subcommand(
        verbs, "check", _run_check, "say whether data can be trusted", "check wnut17"
    )
    add = subparser.add_argument
    add(
        "datasets", nargs="+", metavar="DATASET", help="files or catalog names, training data first"
    )
    add("--output", type=Path, metavar="FILE", help="also write the findings as JSON")
    add("--strict", action="store_true", help="exit with status 1 if there is a problem")
    return subparser


def _add_convert_verb(verbs: Any) -> argparse.ArgumentParser:
    subparser = cli.add_subcommand(
        verbs, "convert", _run_convert, "write another format", "convert a.json b.conll"
    )
    add = subparser.add_argument
    add("dataset", metavar="DATASET", help="a file or a catalog name")
    add("target", nargs="?", type=Path, metavar="OUTPUT", help="the file to write")
    add("--output", type=Path, metavar="FILE", help="the same as OUTPUT")
    add("--to", choices=OUTPUT_FORMATS, help="default: by the suffix (.json is a bundle)")
    add("--overlaps", choices=OVERLAP_POLICIES, default="error", help="for tags (default: error)")
    add(
        "--whitespace",
        choices=WHITESPACE_POLICIES,
        default="error",
        help="for tags (default: error)",
    )
    return subparser


def _add_agree_verb(verbs: Any) -> argparse.ArgumentParser:
    subparser = cli.add_subcommand(
        verbs, "agree", _run_agree, "measure how far annotators agree", "agree a.conll b.conll"
    )
    add = subparser.add_argument
    add(
        "sources",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="one for each annotator, or one export",
    )
    add("--output", type=Path, metavar="FILE.jsonl", help="write the disagreements, to adjudicate")
    flags.create_flag_adder(subparser)("--table")
    return subparser


def _add_entry_verb(verbs: Any) -> argparse.ArgumentParser:
    subparser = cli.add_subcommand(
        verbs, "entry", _run_entry, "print a catalog entry", "entry mine test=gold.jsonl"
    )
    add = subparser.add_argument
    add("name", metavar="NAME", help="what to call the dataset")
    add("splits", nargs="+", action=flags.PairsAction, metavar="SPLIT=FILE", help="its files")
    return subparser


def _run_few_nerd(arguments: cli.Arguments) -> int:
    output = arguments.output or cli.ARTIFACTS_DIRECTORY / f"few-nerd-{arguments.split}.json"
    require_writable(output, DATASET_OUTPUT_KIND, [arguments.parquet])
    dataset = few_nerd.load_few_nerd(
        "validation" if arguments.split == "dev" else arguments.split,
        limit=arguments.limit,
        label_set=arguments.label_set or "restricted",
        parquet=arguments.parquet,
    )
    if arguments.sample is not None:
        dataset = dataset.select(arguments.limit, arguments.sample, arguments.seed or 0)
    save_dataset(dataset, output, "bundle")
    print(dataset)
    cli.log_info(f"Saved {output}. Next: python -m ner_demo.evaluate --dataset {output}")
    return cli.SUCCESS


def _run_list(arguments: cli.Arguments) -> int:
    for name in arguments.names:
        print(registry.resolve_reference(name)[0], end="\n\n")
    if arguments.names:
        return cli.SUCCESS
    rows = [
        _format_list_row(entry)
        for entry in registry.load_catalog().values()
        if _matches_filters(entry, arguments)
    ]
    header = ["name", "role", "lang", "family", "splits", "licence", "labels"]
    print(Table(header, rows, text_columns=6).to_text())
    print(
        f"\n{format_count(len(rows), 'dataset')}. * is here already; `list NAME` shows one in full."
    )
    return cli.SUCCESS


def _matches_filters(entry: registry.CatalogEntry, arguments: cli.Arguments) -> bool:
    return (
        arguments.role in (None, entry.role.lower())
        and arguments.family in (None, entry.family.lower())
        and arguments.language in (None, entry.language.lower())
    )


def _format_list_row(entry: registry.CatalogEntry) -> list[str]:
    split_names = [
        f"{name}*" if is_available_locally(entry, name) else name for name in entry.splits
    ]
    short_license = entry.license.partition(" (")[0].partition(";")[0]
    return [
        entry.name,
        entry.role,
        entry.language,
        entry.family,
        " ".join(split_names),
        short_license,
        str(len(entry.labels)),
    ]


def _run_check(arguments: cli.Arguments) -> int:
    references = []
    for name in arguments.datasets:
        selects_all_splits = is_catalog_name(name) and ":" not in name
        entry = registry.load_catalog().get(name) if selects_all_splits else None
        if entry:
            references += [f"{name}:{split}" for split in entry.splits]
        else:
            references.append(name)
    if arguments.output:
        require_writable(arguments.output, OutputKind("check", '{"splits":[{'), references)
    splits = [flags.load_selected_documents(arguments, reference) for reference in references]
    if len({split.name for split in splits}) < len(splits):  # As with train/brat and test/brat.
        splits = [replace(split, name=name) for split, name in zip(splits, references, strict=True)]
    result = check_splits(*splits)
    if arguments.output:
        write_json(arguments.output, result.to_dict())
    print(result)
    return cli.GATE_FAILED if arguments.strict and result.find_problems() else cli.SUCCESS


def _run_agree(arguments: cli.Arguments) -> int:
    check_table_paths(arguments.table, arguments.sources)
    if arguments.output:
        require_writable(arguments.output, ADJUDICATION_OUTPUT_KIND, arguments.sources)
    agreement = agree(*arguments.sources, **flags.get_explicit_options(arguments, ReadOptions))
    if arguments.output:
        save_adjudication(agreement, arguments.output)
    print(agreement, flush=True)
    for path in arguments.table:
        save_tables(agreement, path)
    if arguments.output:
        cli.log_info(f"Saved {arguments.output}. {ADJUDICATION_NOTE}")
    return cli.SUCCESS


def _run_convert(arguments: cli.Arguments) -> int:
    output = arguments.output or arguments.target
    if output is None or (arguments.output and arguments.target):
        raise InputError("Name one file to write, as in: data convert export.json gold.jsonl")
    require_writable(output, DATASET_OUTPUT_KIND, [arguments.dataset])
    dataset = flags.load_selected_documents(arguments, arguments.dataset)
    policies = {"overlaps": arguments.overlaps, "whitespace": arguments.whitespace}
    losses = save_dataset(dataset, output, arguments.to, **policies)
    for note in (*dataset.notes, *losses, f"Saved {output}"):
        cli.log_info(note)
    return cli.SUCCESS


def _run_entry(arguments: cli.Arguments) -> int:
    files = {split: Path(path) for split, path in arguments.splits.items()}
    print(
        format_catalog_entry(
            arguments.name, files, flags.get_explicit_options(arguments, ReadOptions)
        )
    )
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    return cli.run_command(build_parser(), lambda arguments: int(arguments.job(arguments)), argv)


if __name__ == "__main__":
    sys.exit(main())

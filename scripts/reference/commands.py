"""Render every command's flags as Markdown, from its argument parser."""

import argparse
import importlib
from collections.abc import Iterator

from ner_demo.__main__ import COMMANDS

_INTRODUCTION = """\
# Command reference

<!-- Generated from the argument parsers by `python -m scripts.reference`. -->

Each command runs as `python -m ner_demo.NAME` or `ner-demo NAME`, and its `--help` adds examples.
The exit status is 0 for success, 1 if a gate failed, and 2 for bad input or usage."""


def render_command_reference() -> str:
    """Return the content of docs/commands.md."""
    parsers = dict(iter_parsers())
    links = [f"[{name}](#{name})" for name in COMMANDS]
    blocks = [_INTRODUCTION, ", ".join(links)]
    #: Commands share flag groups, and each distinct table is shown once.
    command_by_table: dict[str, str] = {}
    for name, parser in parsers.items():
        blocks += [f"## {name}", " ".join((parser.description or "").split())]
        for title, actions in _group_actions(parser).items():
            table = _render_table(actions)
            first_name = command_by_table.setdefault(table, name)
            if first_name != name and title:
                anchor = first_name.replace(" ", "-")
                blocks.append(f"**{title}:** as for [{first_name}](#{anchor}).")
            elif title:
                blocks += [f"**{title}:**", table]
            else:
                blocks.append(table)
    return "\n\n".join(blocks) + "\n"


def iter_parsers() -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """Yield the name and parser of each command, followed by those of its subcommands."""
    for name, (module_name, _) in COMMANDS.items():
        parser = importlib.import_module(f"ner_demo.{module_name}").build_parser()
        yield name, parser
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for subcommand, subparser in action.choices.items():
                    yield f"{name} {subcommand}", subparser


def _group_actions(parser: argparse.ArgumentParser) -> dict[str, list[argparse.Action]]:
    """Return the visible actions by group title. argparse's default groups have the title ""."""
    actions_by_title: dict[str, list[argparse.Action]] = {}
    for group in parser._action_groups:
        title = "" if group in (parser._positionals, parser._optionals) else group.title or ""
        if title and group.description:
            title += f" ({group.description})"
        for action in filter(_is_visible, group._group_actions):
            actions_by_title.setdefault(title, []).append(action)
    return actions_by_title


def _is_visible(action: argparse.Action) -> bool:
    is_builtin = isinstance(action, argparse._HelpAction | argparse._SubParsersAction)
    return not is_builtin and action.help != argparse.SUPPRESS


def _render_table(actions: list[argparse.Action]) -> str:
    formatter = argparse.HelpFormatter("")
    formatter._set_color(False)  # type: ignore[attr-defined, unused-ignore]
    lines = ["| argument | meaning |", "|---|---|"]
    for action in actions:
        invocation = formatter._format_action_invocation(action)
        help_text = formatter._expand_help(action) if action.help else ""
        cells = [cell.replace("|", r"\|") for cell in (f"`{invocation}`", help_text)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)

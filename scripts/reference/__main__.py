"""Write docs/api.md and docs/commands.md. Run it after changing a public docstring or a flag."""

from pathlib import Path

from .api import render_api_reference
from .commands import render_command_reference

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
RENDERERS = {"api.md": render_api_reference, "commands.md": render_command_reference}


def main() -> None:
    for file_name, render_page in RENDERERS.items():
        (DOCS_DIRECTORY / file_name).write_text(render_page(), "utf-8")


if __name__ == "__main__":
    main()

"""Assemble the single-file HTML page from its template, style, scripts and data."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from .page_data import build_page_data
from .track import Track

DEFAULT_TITLE = "NER leaderboard"
_ASSET_DIRECTORY = Path(__file__).with_name("assets")
#: These are concatenated in this order, and share one global scope.
_SCRIPT_NAMES = (
    "dom",
    "glossary",
    "state",
    "exports",
    "charts",
    "tables",
    "marks",
    "documents",
    "comparison",
    "details",
    "track",
    "page",
)


@dataclass(frozen=True, repr=False)
class Page:
    """An HTML page that a notebook displays in a sandboxed frame.

    Attributes:
        html: The page's source.
    """

    html: str

    def _repr_html_(self) -> str:
        sandbox = 'sandbox="allow-scripts allow-downloads"'
        style = 'style="width:100%;height:760px;border:0"'
        return f'<iframe {sandbox} {style} srcdoc="{escape(self.html)}"></iframe>'


def render_page(
    tracks: Sequence[Track], title: str = DEFAULT_TITLE, *, include_private_texts: bool = False
) -> str:
    """Return the HTML source of the page for `tracks`."""
    page_data = build_page_data(tracks, include_private_texts)
    page_json = json.dumps(page_data, ensure_ascii=False, separators=(",", ":"))
    script = "\n".join(_read_asset(f"{name}.js") for name in _SCRIPT_NAMES)
    style = _read_asset("page.css")
    policy = (
        f"default-src 'none'; img-src data:; script-src {_compute_hash_source(script)}; "
        f"style-src {_compute_hash_source(style)}"
    )
    return _read_asset("page.html").format(
        title=escape(title),
        policy=policy,
        style=style,
        script=script,
        # Without a "<", no string in the data can close its script element.
        data=page_json.replace("<", "\\u003c"),
    )


def _read_asset(file_name: str) -> str:
    return (_ASSET_DIRECTORY / file_name).read_text("utf-8")


def _compute_hash_source(content: str) -> str:
    """Return the Content-Security-Policy source expression that allows inline `content`."""
    digest = hashlib.sha256(content.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"

"""Masking each file of a folder into another folder."""

import codecs
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..io.atomic import open_atomically
from ..io.format_detection import detect_format, get_suffix_hint
from ..io.output_guard import OutputKind, allow_overwrite, require_all_writable
from ..io.text import (
    StrPath,
    open_bytes,
    open_text,
    read_text_sample,
    require_encoding,
    require_readable,
)
from ..messages.errors import InputError, format_count, require_choice
from ..messages.progress import ProgressLogger
from ..rendering.display import Renderable, Table
from ..streaming import Policy
from ..streaming.detector import Detector
from ..streaming.masker import Masker
from ..streaming.masks import Mask, mask_of
from .json_files import redact_json
from .mail import redact_mail
from .tables import redact_table
from .values import BLOCK, ValueMasker

FORMATS = ("text", "csv", "json", "eml", "mbox")
#: No checksum is recorded for it, so only `fresh` replaces one.
_MASKED_COPY = OutputKind(
    "masked-copy", remedy="Choose another `--output`, or replace it with `--fresh`."
)


@dataclass(repr=False)
class Redaction(Renderable):
    """What `redact` did. It quotes no text."""

    output: str
    files: int = 0
    #: How many stretches of each label were masked.
    masked: Counter[str] = field(default_factory=Counter)
    #: Each file or attachment that couldn't be read, with the cause.
    left_out: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"masked": dict(self.masked)}

    def build_blocks(self) -> list[str | Table]:
        rows = [[label, f"{count:,}"] for label, count in self.masked.most_common()]
        return [
            f"Saved {format_count(self.files, 'file')} in {self.output}.",
            *[Table(["label", "masked"], rows)] * bool(rows),
            *(f"Left out: {cause}" for cause in self.left_out),
        ]


def redact(
    inputs: Iterable[StrPath],
    output: StrPath,
    model: Any = "pii",
    labels: Iterable[str] | None = None,
    *,
    mask: str | Mask | None = None,
    policy: Policy | StrPath | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    fresh: bool = False,
) -> Redaction:
    """Write a masked copy of each file. An unreadable file is skipped, and never copied.

    Args:
        inputs: Files and directories.
        output: A directory or, for one input file, a file with a suffix.
        model: As for `BufferedPII`.
        labels: As for `BufferedPII`.
        mask: As for `BufferedPII`.
        policy: As for `BufferedPII`.
        format: As `--format`. By default it is detected from each file's content and suffix.
        encoding: The encoding of the inputs and the outputs.
        fresh: Replace files that exist in `output`. An input is never replaced.

    Returns:
        The counts of files and masked spans, and the skipped files with their causes.

    Raises:
        InputError: An option is invalid, an input is missing, or an output already exists.
    """
    require_encoding(encoding)
    require_choice("format", format or FORMATS[0], FORMATS)
    targets = _targets(list(map(Path, inputs)), Path(output), fresh)
    policy = Policy.read(policy)
    detector, result = Detector(model, labels, policy), Redaction(str(output))
    mask = mask_of(mask or policy.mask or "characters")

    def mask_file(source: Path, target: Path, formats: list[str]) -> Counter[str]:
        """Mask `source` in the first of `formats` that parses, and return the label counts."""
        values = ValueMasker(detector, Masker(mask, policy))
        try:
            _write(target, _masked(source, formats[0], encoding, values, result.left_out))
        except InputError:
            if len(formats) == 1:
                raise
            return mask_file(source, target, formats[1:])
        return values.masker.counts

    with ProgressLogger("masking", len(targets), "files") as progress:
        for source, target in targets.items():
            try:
                formats = [format] if format else _select_formats(source, encoding)
                masked_counts = mask_file(source, target, formats)
            except (InputError, OSError) as error:
                if isinstance(error, OSError) and error.filename != str(source):
                    raise
                result.left_out.append(
                    str(error) if str(source) in str(error) else f"{source}: {error}"
                )
            else:
                result.files += 1
                result.masked += masked_counts
            progress.add_completed()
    return result


def _select_formats(source: Path, encoding: str) -> list[str]:
    """Return the `FORMATS` in which to try `source`, in order."""
    if not source.is_file():
        return ["text"]  # `_masked` refuses it.
    file_format = detect_format(source, encoding)
    syntax = "json" if file_format.syntax == "jsonl" else file_format.syntax
    if syntax not in FORMATS or not file_format.is_confirmed:
        return ["text"]
    # A log may start as JSON Lines or as a table, and continue with a traceback.
    may_be_text = syntax in ("json", "csv") and get_suffix_hint(source) is None
    return [syntax, "text"] if may_be_text else [syntax]


def _targets(inputs: list[Path], output: Path, fresh: bool) -> dict[Path, Path]:
    targets: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            require_readable(path)
        if not path.is_dir():
            is_named = len(inputs) == 1 and output.suffix and not output.is_dir()
            targets[path] = output if is_named else output / path.name
        elif output.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"{output} is in {path}, which is being read. Choose another `--output`."
            )
        else:
            root = output / path.resolve().name if len(inputs) > 1 else output
            files = sorted(own for own in path.rglob("*") if not own.is_dir() or own.is_symlink())
            targets |= {own: root / own.relative_to(path) for own in files}
    for target, count in Counter(targets.values()).items():
        if count > 1:
            raise InputError(
                f"Two inputs would both be written to {target}. Name their folder instead."
            )
    with allow_overwrite(fresh):
        require_all_writable(output, targets.values(), _MASKED_COPY, targets)
    return targets


def _masked(
    source: Path, kind: str, encoding: str, values: ValueMasker, left_out: list[str]
) -> Iterator[bytes]:
    if not source.is_file():
        raise InputError(f"{source} is a link to a folder, a pipe or a device.")
    if kind in ("eml", "mbox"):
        with open_bytes(source, limit_size=False) as raw:
            yield from redact_mail(raw, values, str(source), left_out, several=kind == "mbox")
        return
    if source.stat().st_size:
        read_text_sample(source, encoding, may_be_blank=True)  # It refuses binary data.
    with open_text(source, encoding, verbatim=True, limit_size=False) as file:
        if kind == "text":
            pieces = values.stream(iter(partial(file.read, BLOCK), ""))
        else:
            pieces = (redact_table if kind == "csv" else redact_json)(file, values, str(source))
        yield from codecs.iterencode(pieces, encoding, "backslashreplace")


def _write(target: Path, pieces: Iterator[bytes]) -> None:
    import gzip  # Imported late: start-up time matters.

    first = next(pieces, b"")  # An error here is the input's, and no folder is made for it.
    with open_atomically(target) as file:
        packing = target.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file) if packing else contextlib.nullcontext(file) as out:
            out.writelines(chain([first], pieces))

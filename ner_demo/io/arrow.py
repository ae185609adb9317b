"""Read the rows of a Parquet file, or of a directory written by Hugging Face's `save_to_disk`."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..extras import LazyModule, import_optional
from ..messages.errors import InputError, format_list
from .rows import Rows, require_unique_columns
from .text import MAX_FILE_BYTES, read_text

pyarrow = LazyModule("pyarrow", "data")

_BATCH_ROW_COUNT = 8_192


def read_parquet_rows(path: Path, limit: int | None = None) -> Rows:
    """Read the first `limit` rows of the Parquet file at `path`, or all rows if it is None."""
    parquet = import_optional("pyarrow.parquet", "data")
    with _translate_read_errors(path, "Parquet file"), parquet.ParquetFile(path) as file:
        row_groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        _require_size_within_limit(path, sum(group.total_byte_size for group in row_groups))
        rows: list[Any] = []
        for batch in file.iter_batches(batch_size=min(limit or _BATCH_ROW_COUNT, _BATCH_ROW_COUNT)):
            rows += batch.to_pylist()
            if limit is not None and len(rows) >= limit:
                break
        return _build_rows(path, rows[:limit], file.metadata.num_rows, file.schema_arrow)


def read_saved_dataset_rows(directory: Path) -> Rows:
    """Read the rows of a saved `Dataset`, or of a saved `DatasetDict` with exactly one split."""
    with _translate_read_errors(directory, "saved dataset"):
        index_path = directory / "dataset_dict.json"
        if index_path.is_file():
            splits = json.loads(read_text(index_path))["splits"]
            first_split, *other_splits = splits
            if other_splits:
                raise InputError(
                    f"{directory} holds the splits {format_list(splits)}. Name one, as in "
                    f"{directory / splits[-1]}."
                )
            directory /= first_split
        state = json.loads(read_text(directory / "state.json"))
        shard_paths = [directory / Path(shard["filename"]).name for shard in state["_data_files"]]
        _require_size_within_limit(directory, sum(path.stat().st_size for path in shard_paths))
        tables = [pyarrow.ipc.open_stream(path.read_bytes()).read_all() for path in shard_paths]
        rows = [row for table in tables for row in table.to_pylist()]
        return _build_rows(directory, rows, len(rows), tables[0].schema)


def _build_rows(path: Path, rows: list[Any], total_row_count: int, schema: Any) -> Rows:
    require_unique_columns(schema.names, str(path))
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    return Rows(rows, lambda index: f"{path}, row {index + 1}", {"rows": total_row_count}, features)


def _require_size_within_limit(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of 2 GB. Split it.")


@contextlib.contextmanager
def _translate_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert the exceptions that a corrupt file causes to `InputError`."""
    builtin_errors = (OSError, ValueError, LookupError, TypeError, OverflowError, AttributeError)
    try:
        yield
    except InputError:
        raise
    except (pyarrow.ArrowException, *builtin_errors) as error:
        raise InputError(
            f"{path} is not a whole {format_name} ({error}). Download or export it again."
        ) from None

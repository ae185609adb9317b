"""File I/O: text, rows, atomic writes, logs, format detection, schemas and the output guard."""

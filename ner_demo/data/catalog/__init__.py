"""The catalog of named, hash-pinned datasets, and their downloader."""

"""DuckDB's errors have no codes, so these are told apart by their text."""

import duckdb


def is_locked(error: BaseException) -> bool:
    """Whether another process has the file open."""
    # The text before the first quote leaves out the file's name, which could hold the word.
    return isinstance(error, duckdb.IOException) and "lock" in str(error).partition('"')[0].lower()


def is_write_conflict(error: BaseException) -> bool:
    """Whether a statement was undone only because another connection changed the same rows or object."""
    return isinstance(error, duckdb.TransactionException) and "conflict" in str(error).lower()

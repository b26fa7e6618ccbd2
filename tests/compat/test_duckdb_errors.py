"""The texts by which DuckDB's errors are told apart."""

import subprocess
import sys

import duckdb
import pytest

from slotwise.compat.duckdb_errors import is_locked, is_write_conflict
from tests.support.processes import running


def error_from(action, *arguments):
    with pytest.raises(duckdb.Error) as caught:
        action(*arguments)
    return caught.value


def test_duckdb_still_says_lock_when_another_process_has_the_file(tmp_path):
    hold = "import duckdb, time; held = duckdb.connect('a.duckdb'); print(flush=True); time.sleep(600)"
    with running([sys.executable, "-c", hold], cwd=tmp_path, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()

        assert is_locked(error_from(duckdb.connect, tmp_path / "a.duckdb"))


def test_duckdb_still_quotes_a_file_name_so_that_lock_in_it_is_no_lock(tmp_path):
    (tmp_path / "lock.duckdb").write_text("This is no database.")

    assert not is_locked(error_from(duckdb.connect, tmp_path / "lock.duckdb"))
    assert not is_locked(error_from(duckdb.connect, tmp_path / "absent" / "lock.duckdb"))


@pytest.mark.parametrize("statement", ["UPDATE t SET n = 2", "DELETE FROM t", "CREATE TABLE u (n INT)"])
def test_duckdb_still_says_conflict_when_two_connections_change_the_same_thing(statement):
    with duckdb.connect() as first, first.cursor() as second:
        first.execute(f"CREATE TABLE t AS SELECT 1 AS n; BEGIN; {statement}")

        assert is_write_conflict(error_from(second.execute, statement))


def test_other_errors_of_a_transaction_are_no_write_conflict():
    with duckdb.connect() as database:
        assert not is_write_conflict(error_from(database.execute, "COMMIT"))
        assert not is_write_conflict(error_from(database.execute, "SELECT conflict"))

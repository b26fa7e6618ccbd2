"""The name by which a process worker's temporary folder is recognised."""

import inspect
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker

from slotwise import SlotwiseError
from slotwise.compat.worker_folder import output_path


def test_a_process_worker_still_ends_its_temporary_folders_name_with_prefect():
    assert 'TemporaryDirectory(suffix="prefect")' in inspect.getsource(ProcessWorker.run)


def test_relative_output_leaves_such_a_folder_and_its_subfolders(monkeypatch):
    with TemporaryDirectory(suffix="prefect") as scratch:
        Path(scratch, "clone").mkdir()
        for folder in (scratch, Path(scratch, "clone")):
            monkeypatch.chdir(folder)

            assert output_path("a.duckdb") == get_current_settings().home / "slotwise/a.duckdb"
            assert output_path("/data/a.duckdb") == Path("/data/a.duckdb")
        monkeypatch.undo()


def test_an_error_names_a_file_without_such_a_folder():
    with TemporaryDirectory(suffix="prefect") as scratch:
        error = SlotwiseError(
            f"{scratch}/slotwise-pipelines/7e47c963/sql/a.sql:3: see '{scratch}/b', /opt/prefect/c"
        )

    assert str(error) == "sql/a.sql:3: see 'b', /opt/prefect/c"


def test_relative_output_stays_in_any_other_folder(tmp_path, monkeypatch):
    (tmp_path / "prefect").mkdir()
    monkeypatch.chdir(tmp_path / "prefect")

    assert output_path("a.duckdb") == Path.cwd() / "a.duckdb"

"""Prefect's own server on a thread of this process, for users who have configured none.

Prefect's temporary server is a subprocess that imports every integration, and is stopped before it has
recorded the last task runs. This one writes to the same database, so the UI shows its runs later.
"""

import asyncio
import logging
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from contextvars import copy_context
from pathlib import Path
from threading import Event, Thread
from typing import Any

import uvicorn
from alembic.util import CommandError
from filelock import FileLock
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.server.api.server import create_app
from prefect.server.database import provide_database_interface
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import temporary_database_config
from prefect.server.utilities.messaging.memory import METRICS, Topic
from prefect.settings import get_current_settings, temporary_settings
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from slotwise.common.errors import SlotwiseError

_SECONDS_TO_CATCH_UP = 60
_SETTINGS: dict[Any, Any] = {
    # Saving a block registers its type, so nothing needs every integration imported here.
    "server.register_blocks_on_start": False,
    "server.memoize_block_auto_registration": False,
    "server.database.migrate_on_start": False,
    "server.services.task_run_recorder.batch_size": 200,
    "server.services.task_run_recorder.flush_interval": 1,
    "server.services.event_persister.batch_size": 200,
    # Automations need a server that stays up, and starting them builds the whole API twice more.
    "server.services.triggers.enabled": False,
    # Its warnings are about lock conflicts that clients retry, and come with tracebacks.
    "server.logging_level": "CRITICAL",
}


@contextmanager
def embedded_server() -> Iterator[None]:
    """Serve Prefect's API on a free loopback port, and point this context's clients at it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Connections inherit this; without it every reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings = get_current_settings()
        api = f"http://127.0.0.1:{listener.getsockname()[1]}{settings.server.api.base_path or '/api'}"
        # Links in logs lead to where `prefect server start` will show the run.
        ui = settings.ui_url or f"http://{settings.server.api.host}:{settings.server.api.port}/v2"
        with temporary_settings({**_SETTINGS, "api.url": api, "ui_url": ui}), _serving(listener):
            runs = logging.getLogger("prefect.flow_runs")
            runs.addFilter(_link_is_for_later)
            try:
                yield
            finally:
                runs.removeFilter(_link_is_for_later)
                EventsWorker.drain_all(timeout=_SECONDS_TO_CATCH_UP)
                APILogWorker.drain_all(timeout=_SECONDS_TO_CATCH_UP)


def _link_is_for_later(record: logging.LogRecord) -> bool:
    if str(record.msg).startswith("View at "):
        record.msg = f"After `prefect server start`, view at {record.msg.removeprefix('View at ')}"
    return True


@contextmanager
def _serving(listener: socket.socket) -> Iterator[None]:
    _migrate()
    app = create_app(ephemeral=True)
    logging.getLogger("docket").setLevel(logging.CRITICAL)
    server = uvicorn.Server(
        uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=10)
    )
    started: Future[None] = Future()
    done = Event()

    async def serve() -> None:
        async with app.router.lifespan_context(app):
            serving = asyncio.create_task(server.serve([listener]))
            started.set_result(None)
            await asyncio.to_thread(done.wait)
            # Task runs arrive as events: first let the sockets empty, then the queues behind them.
            await _until(lambda: not server.server_state.tasks, seconds=5)
            server.should_exit = True
            await _until(_queues_are_empty, _SECONDS_TO_CATCH_UP)
            await serving

    def run() -> None:
        try:
            asyncio.run(serve())
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = Thread(target=copy_context().run, args=[run], name="prefect-server", daemon=True)
    thread.start()
    try:
        started.result()
        yield
    finally:
        done.set()
        thread.join()
        # Queues that nobody reads any more would hold up the next server in this process.
        Topic.clear_all()
        METRICS.clear()


def _queues_are_empty() -> bool:
    return all(topic["consumed"] >= topic["published"] for topic in METRICS.values())


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


def _migrate() -> None:
    """Bring Prefect's database up to date, one process at a time."""
    settings = get_current_settings()
    assert settings.server.database.connection_url
    url = make_url(settings.server.database.connection_url.get_secret_value())
    is_file = url.get_backend_name() == "sqlite" and ":memory:" not in (url.database or ":memory:")
    try:
        with FileLock(settings.home / "slotwise-migration.lock"):
            if is_file and _is_empty(file := Path(str(url.database))):
                _create(file)
            else:
                asyncio.run(provide_database_interface().create_db())
    except (OSError, sqlite3.Error, SQLAlchemyError, CommandError) as error:
        raise SlotwiseError(
            f"Prefect's database at {url.database} cannot be used: {str(error).splitlines()[0]}",
            "Set PREFECT_HOME to another folder, or PREFECT_API_URL to a running server.",
        ) from None


def _is_empty(file: Path) -> bool:
    with closing(sqlite3.connect(file, timeout=60)) as database:
        return database.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _create(file: Path) -> None:
    """Migrate a draft and copy it in as one transaction: migrations that are killed halfway cannot resume."""
    draft = file.with_name(f"{file.name}.draft")
    _remove(draft)
    with temporary_database_config(AioSqliteConfiguration(connection_url=f"sqlite+aiosqlite:///{draft}")):
        asyncio.run(provide_database_interface().create_db())
    with closing(sqlite3.connect(draft)) as source, closing(sqlite3.connect(file)) as target:
        source.backup(target)
    _remove(draft)


def _remove(database: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)

"""Asking a database one question. A query changes nothing, so it needs no flow run and no ledger."""

import uuid
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import current_stop, sleep_unless_stopped
from slotwise.service import Attempt, Parameters, Phase, ReplyLost
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest
from slotwise.services.sql.engines import connect
from slotwise.services.sql.results import Rows
from slotwise.services.sql.script import require_one_query
from slotwise.services.sql.spool import Spool


def first_rows(connection: str, query: str, values: Parameters, most: int) -> list[dict[str, Any]]:
    """Raises Busy or ReplyLost where asking again may help."""
    with closing(connect(connection)) as engine:
        engine.loaded(None, query)
        statement = require_one_query([step.statement for step in engine.steps])
        session = Session(request=StatementRequest(statement, engine.prepare(values), True, False))
        engine.open(session)
        engine.sessions[session.id] = session
        try:
            return _ask(engine, session, most)
        finally:
            with suppress(Exception):
                engine.end_session(session)


def _ask(engine: Engine, session: Session, most: int) -> list[dict[str, Any]]:
    intent = {"session": session.id, "repeatable": True}
    run_id = engine.start(Attempt(f"sw-{uuid.uuid4().hex}", intent, datetime.now(UTC)))
    spool, pause = Spool.of(run_id), 0.005
    try:
        while (status := engine.status(run_id)).phase == Phase.ACTIVE:
            sleep_unless_stopped(pause := min(1.5 * pause, 2))
    except SlotwiseError:
        with suppress(SlotwiseError):
            engine.cancel(run_id)
        raise
    if status.phase != Phase.SUCCEEDED:
        raise (ReplyLost if session.lost else SlotwiseError)(engine.explain(run_id, status) or status.label)
    try:
        if not spool.path.exists():
            spool.save(engine.fetch(Handle.parse(run_id), current_stop()))
        return list(islice(Rows(spool), most))
    finally:
        spool.path.unlink(missing_ok=True)

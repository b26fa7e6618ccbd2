"""What the SQL adapters share. To the loop a statement is one run, and a session carries an item's."""

import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, Self

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.files import UTF_8
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.engine.in_parts import InParts
from slotwise.engine.loop import Loop
from slotwise.engine.results import Run
from slotwise.service import Attempt, NotFound, OutcomeUnknown, Parameters, Phase, Status
from slotwise.services.sql import results
from slotwise.services.sql.binding import bind, quoted_name
from slotwise.services.sql.inserts import Column
from slotwise.services.sql.script import Statement, needed, parse_script, read_script
from slotwise.services.sql.spool import ResultSet
from slotwise.services.sql.steps import Step, plan_steps


@dataclass(frozen=True)
class StatementRequest:
    """What a session is to send next. It stays in memory: the ledger holds no SQL and no value."""

    statement: Statement
    values: Parameters
    wants_result: bool
    in_transaction: bool
    # Plain INSERTs to send in one go, beginning with `statement`.
    inserts: Sequence[Statement] = ()

    def bound(self, style: str, numbers: bool = False) -> tuple[str, Any]:
        return bind(self.statement.text, self.statement.markers, self.values, style, numbers)


@dataclass
class Session:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Whatever the engine keeps for it, such as a driver's connection.
    connection: Any = None
    request: StatementRequest | None = None
    lost: bool = False
    # How many of the last request's `inserts` have been carried out.
    inserted: int = 0
    # What `columns_of` has said of each table since the last statement that could change one.
    tables: dict[str, Sequence[Column] | None] = field(default_factory=dict)


class Handle(NamedTuple):
    """A run id, which tells another process all that it needs to know of the statement."""

    id: str
    key: str
    session: str
    repeatable: bool
    # What else the engine must know of the statement in a later process. It has no spaces.
    detail: str = ""

    @classmethod
    def of(cls, attempt: Attempt, remote_id: str | None = None) -> "Handle":
        intent = attempt.parameters
        return cls(
            remote_id or attempt.key,
            attempt.key,
            intent["session"],
            intent["repeatable"],
            intent.get("transaction", ""),
        )

    @classmethod
    def parse(cls, run_id: str) -> "Handle":
        remote_id, _, note = run_id.partition("#")
        key, session, kind, *detail = note.split(" ")
        return cls(remote_id, key, session, kind == "repeatable", *detail)

    @property
    def run_id(self) -> str:
        kind = "repeatable" if self.repeatable else "once"
        return f"{self.id}#{self.key} {self.session} {kind} {self.detail}".rstrip()


class Engine(InParts):
    kind = "sql"
    first_poll = 0.005
    # sqlglot's name for it.
    dialect: str
    # Whether a statement can be followed, and its result fetched, by a process that did not send it.
    reattaches = True
    # Whether no statement inside a transaction commits by itself.
    rolls_back_ddl = False
    # How long to keep trying for a session when the engine cannot be reached.
    retry_seconds = 120.0

    def __init__(self, connection: str) -> None:
        self.address = {"connection": connection}
        self.target = connection
        self.steps: Sequence[Step] = ()
        self.sessions: dict[str, Session] = {}
        self._unused: set[str] = set()
        self._secrets: set[str] = set()

    def loaded(self, file: str | None, query: str | None = None, encoding: str = UTF_8) -> Self:
        """Read the script that this engine is to run, and refuse it if it cannot work here."""
        if (file is None) == (query is None):
            raise UsageError("Give either a file of SQL or --query.")
        statements = (
            parse_script(str(query), "query", self.dialect)
            if file is None
            else read_script(file, self.dialect, encoding)
        )
        self.check_statements(statements)
        self.steps = plan_steps(statements, self.rolls_back_ddl)
        # The text is no part of it, so that a script can be corrected and then resumed. Nor is the folder,
        # which a worker makes anew for each attempt.
        self.target = f"{Path(file or 'query').name} on {self.address['connection']}"
        self._needed = needed(statements)
        self._used = {marker.name for each in statements for marker in each.markers}
        self._names = {
            (m.name, m.quoted_as) for each in statements for m in each.markers if m.quoted_as is not None
        }
        self._secrets = {secret for each in statements for secret in each.secrets}
        return self

    def writing_to(self, output: str | None) -> Self:
        """Have `deliver` write the rows of all items to this file, if any."""
        self._output = results.destination(output)
        self.delivers = bool(output)
        return self

    def run_parts(self, loop: Loop, entry: str, parameters: Parameters, retry: Callable[[Run], bool]) -> Run:
        from slotwise.services.sql.runner import ScriptRunner

        return ScriptRunner(self, loop, entry, parameters, retry).run()

    def deliver(self, runs: Sequence[Run]) -> None:
        if self.delivers:
            results.deliver(runs, self._output)

    def prepare(self, parameters: Parameters) -> Parameters:
        values = {name.lower(): value for name, value in parameters.items()}
        for name in sorted(self._needed.keys() - values.keys()):
            close = get_close_matches(name, values.keys() - self._used, n=1)
            hint = f" Is {close[0]!r} a misspelling of it?" if close else ""
            raise SlotwiseError(
                f"{self._needed[name]}: there is no value for :{name}.", f"Add --param {name}=VALUE.{hint}"
            )
        for name, dialect in self._names:
            quoted_name(name, values[name], dialect)
        for name in sorted(values.keys() - self._used - self._unused):
            self._unused.add(name)
            logger().warning("The script does not use :%s.", name)
        return values

    def start(self, attempt: Attempt) -> str:
        session = self.sessions[attempt.parameters["session"]]
        if session.lost:
            raise SlotwiseError("The session has ended.")
        assert session.request
        return self.send(session, session.request, attempt).run_id

    def find(self, attempt: Attempt) -> list[str]:
        """With no way to look for a statement, it goes by its key, and `status` reports it as lost."""
        return [Handle.of(attempt).run_id]

    def explain(self, run_id: str, status: Status) -> str:
        return self.redacted(status.message)

    def redacted(self, message: str) -> str:
        if not self._secrets:
            return message.strip()
        # An excerpt of the statement may be cut short in the middle of a secret, so it goes altogether.
        message = message.strip().partition("\n")[0]
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return message

    def lost_status(self, handle: Handle, why: str) -> Status:
        """The status of a statement whose outcome cannot be learnt."""
        if session := self.sessions.get(handle.session):
            session.lost = True
        if handle.repeatable:
            return Status(Phase.FAILED, "Lost", why)
        if handle.detail and (status := self.transaction_status(handle.detail, why)):
            return status
        raise write_outcome_unknown(why)

    def check_statements(self, statements: Sequence[Statement]) -> None:
        """Raise for a statement that this engine would not run as the script means it."""

    def can_group(self, session: Session, statement: Statement, in_transaction: bool) -> bool:
        """Whether `send` takes this among a request's `inserts`. Outside a transaction it opens one for them, and
        stops before the first that fails."""
        return False

    def transaction_of(self, session: Session, request: StatementRequest) -> str:
        """An id for the transaction that the write will commit, where the engine can later say how that ended."""
        return ""

    def transaction_status(self, transaction: str, why: str) -> Status | None:
        """None where that cannot be told."""
        return None

    def implied_settings(self, write: Statement, handle: Handle, since: Iterable[Statement]) -> str:
        """The SQL that does to a new session what a finished write did to its own. `since` have run after it."""
        return ""

    @abstractmethod
    def open(self, session: Session) -> None:
        """Make the session ready. It is called again for as long as it raises Busy."""

    @abstractmethod
    def send(self, session: Session, request: StatementRequest, attempt: Attempt) -> Handle: ...

    def fetch(self, handle: Handle, stop: Stop) -> ResultSet:
        """The result of a statement that succeeded. Raises NotFound if the engine no longer has it."""
        raise NotFound("The engine keeps no results.")

    def end_session(self, session: Session) -> None:
        """End a session. One that another process left has only its id."""


def write_outcome_unknown(why: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"Whether this write ran cannot be told, so it was not sent again. {why}",
        "Look at the database, say what you find, and resume. The script then goes on from there.",
    )

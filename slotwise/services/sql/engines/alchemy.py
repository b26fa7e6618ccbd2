"""The adapter for a prefect-sqlalchemy block: PostgreSQL, Redshift and whatever else SQLAlchemy reaches."""

import io
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from prefect_sqlalchemy import SqlAlchemyConnector
from sqlalchemy import Connection, NullPool, event, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlglot import Dialect

from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block, was_rotated
from slotwise.service import Status, Unreachable
from slotwise.services.sql.effects import Effect
from slotwise.services.sql.engine import Handle, Session, StatementRequest
from slotwise.services.sql.engines import postgres_transactions
from slotwise.services.sql.engines.postgres_values import read_exactly
from slotwise.services.sql.engines.threaded import ThreadedEngine
from slotwise.services.sql.inserts import Column
from slotwise.services.sql.script import Statement
from slotwise.services.sql.spool import CHUNK_ROWS, ResultSet

DIALECTS = {"postgresql": "postgres", "cockroachdb": "postgres", "mssql": "tsql", "mariadb": "mysql"}
PSYCOPG = ("psycopg2", "psycopg")
CANCEL = text(
    "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid()"
    " AND (application_name = :key OR strpos(query, :key) > 0)"
)
# A column's default may also come from its identity, or from its domain.
_COLUMNS = """
    SELECT attname, CASE WHEN attidentity <> '' THEN 'nextval()'
        ELSE coalesce(pg_get_expr(adbin, adrelid), typdefault) END
    FROM pg_class AS c
    JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    JOIN pg_type AS t ON t.oid = atttypid
    LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
    WHERE c.oid = to_regclass(%s) AND relkind = 'r' AND NOT relhasrules
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
    ORDER BY attnum
"""


class SqlAlchemyEngine(ThreadedEngine):
    def __init__(self, connection: str) -> None:
        super().__init__(connection)
        try:
            self._block = load_block(SqlAlchemyConnector, connection)
            self._pool = self._block.get_engine(poolclass=NullPool)
        except (ImportError, ArgumentError) as error:
            raise SlotwiseError(
                f"The driver of {connection} cannot be loaded: {error}.",
                "Install it, or name an installed one in the block, as in postgresql+psycopg2.",
            ) from None
        self._password: str | None = None
        event.listen(self._pool, "do_connect", self._use_rotated_password)
        name = DIALECTS.get(self._pool.dialect.name, self._pool.dialect.name)
        self.dialect = name if Dialect.get(name) else ""
        # Redshift's TRUNCATE commits, and Redshift is often reached as if it were PostgreSQL.
        self.rolls_back_ddl = name in ("postgres", "sqlite") and "redshift" not in (self._pool.url.host or "")
        if self._pool.driver in PSYCOPG:
            event.listen(self._pool, "connect", lambda driver, _: read_exactly(self._pool.driver, driver))
            # A firewall drops a connection that is silent for the hours of a query.
            event.listen(self._pool, "do_connect", _keep_alive)

    def check_statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if statement.rows is not None and self._pool.driver not in PSYCOPG:
                raise SlotwiseError(
                    f"{statement.place}: slotwise cannot send a COPY's rows through the driver {self._pool.driver}.",
                    "Name psycopg or psycopg2 in the block, or run pg_dump with --inserts.",
                )

    def check(self, concurrency: int) -> None:
        self._connect(SlotwiseError).close()

    def open(self, session: Session) -> None:
        connection = session.connection = self._connect(Unreachable)
        if self._pool.driver in PSYCOPG and self.rolls_back_ddl:
            with suppress(DBAPIError):
                connection.info["has transaction ids"] = self._send(
                    connection, postgres_transactions.CAN_ASK
                )[0][0]

    @contextmanager
    def execute(self, session: Session, request: StatementRequest, key: str) -> Iterator[ResultSet]:
        connection: Connection = session.connection
        statement = request.statement
        sql, values = request.bound(connection.dialect.paramstyle)
        if statement.effect == Effect.BEGIN:
            connection.info["scripted transaction"] = True
        scripted = connection.info.get("scripted transaction", False)
        has_own_transaction = connection.info.pop("own transaction", False)
        streams = statement.is_query and not scripted and connection.dialect.supports_server_side_cursors
        # PostgreSQL's drivers take a whole result into memory, except through a cursor in a transaction.
        wrapped = streams and self.dialect in ("postgres", "redshift")
        if self.dialect == "postgres":
            sql = f"/* {key} */ {sql}"
        try:
            if wrapped:
                connection.execution_options(isolation_level=connection.default_isolation_level)
                connection.exec_driver_sql(f"SET LOCAL application_name = '{key}'")
            options = {
                "stream_results": streams,
                "max_row_buffer": CHUNK_ROWS,
                "no_parameters": values is None,
            }
            if statement.rows is not None:
                self._copy(connection, sql, statement.rows)
                yield ResultSet()
            else:
                with connection.exec_driver_sql(sql, values, options) as result:
                    chunks = map(_plain, result.partitions(CHUNK_ROWS)) if result.returns_rows else ()
                    yield ResultSet(list(result.keys()) if result.returns_rows else (), chunks)
            if has_own_transaction:
                self._send(connection, "COMMIT")
            if statement.effect == Effect.END:
                scripted = connection.info["scripted transaction"] = False
            if not scripted:
                with suppress(NotImplementedError):
                    connection.commit()
        except Exception:
            if not scripted:
                with suppress(SQLAlchemyError, NotImplementedError):
                    if has_own_transaction and not connection.invalidated:
                        self._send(connection, "ROLLBACK")
                    connection.rollback()
            raise
        finally:
            if wrapped and not connection.invalidated:
                connection.execution_options(isolation_level="AUTOCOMMIT")

    def has_groups(self, session: Session) -> bool:
        return bool(session.connection.info.get("has transaction ids"))

    def columns_of(self, session: Session, table: str) -> Sequence[Column] | None:
        try:
            with _cursor(session.connection) as cursor:
                cursor.execute(_COLUMNS, [table])
                return [Column(*row) for row in cursor.fetchall()]
        except DBAPIError as error:
            session.lost = error.connection_invalidated
            return None

    def begin_group(self, session: Session) -> None:
        # A deferred constraint must fail the statement that breaks it, as it does in autocommit.
        self._send(session.connection, "BEGIN; SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT slotwise")

    def insert(self, session: Session, statement: Statement, key: str, in_group: bool) -> None:
        savepoint = "\n; RELEASE slotwise; SAVEPOINT slotwise" if in_group else ""
        self._send(session.connection, f"/* {key} */ {statement.text}{savepoint}")

    def undo_failed_insert(self, session: Session, earlier: Sequence[Statement]) -> None:
        self._send(session.connection, "ROLLBACK TO slotwise" if earlier else "ROLLBACK")

    def transaction_of(self, session: Session, request: StatementRequest) -> str:
        connection, statement = session.connection, request.statement
        if not connection.info.get("has transaction ids") or session.lost:
            return ""
        is_commit = statement.verb in ("COMMIT", "END")
        if not is_commit and (request.in_transaction or not postgres_transactions.can_run_in_one(statement)):
            return ""
        try:
            if not is_commit:
                self._send(connection, "BEGIN")
                connection.info["own transaction"] = True
            return str(self._send(connection, postgres_transactions.CURRENT)[0][0])
        except DBAPIError as error:
            session.lost = error.connection_invalidated
            # With the connection lost, the write is not sent. Otherwise it is sent, and fails for the same reason.
            return ""

    def transaction_status(self, transaction: str, why: str) -> Status | None:
        with self._connect(Unreachable) as connection, suppress(DBAPIError):
            return postgres_transactions.status(lambda sql: self._send(connection, sql), transaction, why)
        return None

    def describe(self, error: Exception) -> tuple[str, bool]:
        if isinstance(error, DBAPIError):
            return str(error.orig), error.connection_invalidated
        return str(error), False

    def interrupt(self, session: Session) -> None:
        if session.connection.invalidated:
            return
        driver = session.connection.connection.dbapi_connection
        if not (interrupt := getattr(driver, "cancel", None) or getattr(driver, "interrupt", None)):
            raise SlotwiseError(f"The driver {self._pool.driver} cannot cancel a statement.")
        interrupt()

    def cancel_elsewhere(self, handle: Handle) -> None:
        if self.dialect == "postgres":
            with self._connect(Unreachable) as connection:
                connection.execute(CANCEL, {"key": handle.key})
        elif self.dialect != "sqlite":
            raise SlotwiseError("On this engine only the process that sent a statement can cancel it.")

    def _use_rotated_password(
        self, dialect: object, record: object, arguments: object, options: dict[str, Any]
    ) -> None:
        if self._password and "password" in options:
            options["password"] = self._password

    def _send(self, connection: Connection, sql: str) -> list[Any]:
        """Through the driver itself, which for a short statement takes half of SQLAlchemy's time."""
        with _cursor(connection) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def _copy(self, connection: Connection, sql: str, rows: str) -> None:
        with _cursor(connection) as cursor:
            if self._pool.driver == "psycopg2":
                cursor.copy_expert(sql, io.StringIO(rows, newline=""))
            else:
                with cursor.copy(sql) as copy:
                    copy.write(rows)

    def _connect(self, failure: type[SlotwiseError]) -> Connection:
        began = time.monotonic()
        try:
            connection: Connection = self._pool.connect()
        except SQLAlchemyError as error:
            if was_rotated(self._block, began):
                self._password = self._block.connection_info.password.get_secret_value()
                raise Unreachable("The password has been rotated, so slotwise signs in again.") from None
            cause = self.describe(error)[0].strip()
            raise failure(
                f"{self.address['connection']} cannot connect: {cause}", "Check the block."
            ) from None
        # Where the engine has no such mode it is left as it is, and `execute` commits each statement.
        with suppress(NotImplementedError):
            driver: Any = connection.connection.dbapi_connection
            if "AUTOCOMMIT" in connection.dialect.get_isolation_level_values(driver):
                connection.execution_options(isolation_level="AUTOCOMMIT")
        return connection


@contextmanager
def _cursor(connection: Connection) -> Iterator[Any]:
    driver: Any = connection.connection.dbapi_connection
    try:
        with driver.cursor() as cursor:
            yield cursor
    except driver.Error as error:
        raise DBAPIError(None, None, error, connection_invalidated=bool(driver.closed)) from None


def _keep_alive(dialect: object, record: object, arguments: object, options: dict[str, Any]) -> None:
    options.setdefault("keepalives_idle", 60)
    options.setdefault("connect_timeout", 30)


def _plain(rows: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [tuple([_plain_value(v) if type(v) in (memoryview, list) else v for v in row]) for row in rows]


def _plain_value(value: Any) -> Any:
    """psycopg2 gives binary data as a memoryview, which cannot be kept on disk."""
    if isinstance(value, list):
        return list(map(_plain_value, value))
    return bytes(value) if isinstance(value, memoryview) else value

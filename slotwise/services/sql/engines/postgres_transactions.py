"""Asking PostgreSQL whether a write committed, by the id that its transaction had before it was sent."""

from collections.abc import Callable
from typing import Any

from slotwise.service import Phase, Status
from slotwise.services.sql.effects import CHANGES
from slotwise.services.sql.script import Statement

# txid_status is the name that pg_xact_status has in every version since 10.
CAN_ASK = "SELECT to_regproc('txid_status') IS NOT NULL AND NOT pg_is_in_recovery() AND version() LIKE 'PostgreSQL%'"
# After a crash or a failover a server may give an id out again. A failover changes the first of these two times,
# and a crash the second.
_LIFE = """concat(extract(epoch FROM pg_postmaster_start_time()), '/',
    extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))"""
CURRENT = f"SELECT txid_current() || '@' || {_LIFE}"

_VERBS = CHANGES | {"COPY", "TRUNCATE", "WITH", "SELECT", "GRANT", "REVOKE", "COMMENT", "REFRESH"}
_OBJECTS = {"TABLE", "INDEX", "VIEW", "SCHEMA", "SEQUENCE", "FUNCTION", "PROCEDURE", "TRIGGER"}


def can_run_in_one(statement: Statement) -> bool:
    """VACUUM, CREATE DATABASE and the like refuse a transaction, and a procedure may commit by itself."""
    if statement.verb in _VERBS:
        return True
    names_an_object = any(word.key in _OBJECTS for word in statement.words[1:4])
    is_ddl = statement.verb in ("CREATE", "ALTER", "DROP") and names_an_object
    return is_ddl and not statement.keys & {"CONCURRENTLY", "TIMESCALEDB"}


def status(ask: Callable[[str], list[Any]], transaction: str, why: str) -> Status | None:
    number, _, life = transaction.partition("@")
    [(outcome, life_now)] = ask(f"SELECT txid_status({int(number)}), {_LIFE}")
    if life_now != life:
        return None
    return {
        "committed": Status(Phase.SUCCEEDED, "Committed"),
        "in progress": Status(Phase.ACTIVE, "Running"),
        "aborted": Status(Phase.NOT_STARTED, "Rolled back", why),
    }.get(outcome)

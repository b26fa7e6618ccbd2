"""A script as steps, and where to take it up again when its session is gone. It talks to no engine."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.service import OutcomeUnknown
from slotwise.services.sql.effects import ANYTHING, CHANGES, QUERIES, Effect
from slotwise.services.sql.script import Statement

START_OVER = (
    "Run what is left to do as a script of its own, with the USE and SET statements that come before it. "
    "Running all of it again without --resume repeats the writes that have finished."
)


class Lifetime(Enum):
    """How long the fact that a step has finished stays true."""

    # For good. It is never sent again.
    DATABASE = auto()
    # While it and all before it stay as they are: a read.
    SCRIPT = auto()
    # While the session lasts: a setting, or part of a transaction that is not committed yet.
    SESSION = auto()


@dataclass(frozen=True)
class Step:
    statement: Statement
    lifetime: Lifetime
    # A write's own text, a COMMIT's whole transaction, and for the others all the script up to here.
    digest: str
    # Whether a transaction is open after it.
    in_transaction: bool


def plan_steps(statements: Sequence[Statement], rolls_back_ddl: bool) -> list[Step]:
    """A transaction counts as one write, at its COMMIT, unless a statement in it may commit by itself."""
    steps: list[Step] = []
    chain = ""
    for group in _transactions(statements):
        atomic = rolls_back_ddl or all(each.verb in CHANGES | QUERIES for each in group[1:-1])
        digests = [each.digest for each in group]
        for statement, own in zip(group, digests, strict=True):
            chain, last = digest(chain, own), statement is group[-1]
            if last and len(group) > 1:
                lifetime, name = Lifetime.DATABASE, digest(digests)
            elif (last or not atomic) and statement.effect in (Effect.WRITE, Effect.BEGIN, Effect.END):
                lifetime, name = Lifetime.DATABASE, own
            else:
                lifetime, name = (
                    Lifetime.SCRIPT if last and statement.effect == Effect.READ else Lifetime.SESSION,
                    chain,
                )
            steps.append(Step(statement, lifetime, name, not last))
    return steps


def _transactions(statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Each transaction, and each statement outside one."""
    group: list[Statement] = []
    for statement in statements:
        implicit = {Effect.SETTING: "AUTOCOMMIT", Effect.END: "CHAIN"}.get(statement.effect)
        if implicit in statement.keys and not statement.keys & {"TRUE", "ON", "1", "NO"}:
            raise SlotwiseError(
                f"{statement.place}: after this, what is committed could not be told from the script.",
                "Put each transaction between BEGIN and COMMIT.",
            )
        group.append(statement)
        if group[0].effect != Effect.BEGIN or statement.effect == Effect.END:
            yield group
            group = []
    if group:
        raise SlotwiseError(
            f"{group[0].place}: this transaction never ends, so its work would be lost.",
            "The file may be cut short. If it is whole, add COMMIT.",
        )


def remaining(
    steps: Sequence[Step], finished: int, implied: Callable[[int], Sequence[Statement]] = lambda _: ()
) -> list[Step]:
    """What a new session must run when the first `finished` steps are done: their settings, then the rest.

    `implied` gives the settings that the finished write at a position made as it ran.
    """
    done, rest = steps[:finished], list(steps[finished:])
    if not rest:
        return []
    if done and done[-1].in_transaction:
        raise OutcomeUnknown(
            f"{done[-1].statement.place}: the script stopped after this, inside a transaction that holds "
            "more than changes of rows. The engine may have committed part of it, so nothing was sent again.",
            f"Look at the database. {START_OVER}",
        )
    last_write = max(
        (place for place, step in enumerate(done) if step.lifetime == Lifetime.DATABASE), default=-1
    )
    stale = [step.statement for step in done[: last_write + 1] if _holds_data(step.statement)]
    gone = {statement.session_object for statement in stale}
    replay: list[Step] = []
    for position, step in enumerate(done):
        statement = step.statement
        if step.lifetime == Lifetime.DATABASE:
            replay += [Step(setting, Lifetime.SESSION, step.digest, False) for setting in implied(position)]
        elif (
            statement.effect in (Effect.SETTING, Effect.SNAPSHOT)
            and statement.session_object not in gone
            and not (step.in_transaction and statement.keys & {"LOCAL", "TRANSACTION", "CONSTRAINTS"})
        ):
            replay.append(step)
    for statement in {each.session_object: each for each in reversed(stale)}.values():
        if any(_may_use(step.statement, statement.session_object) for step in replay + rest):
            raise SlotwiseError(
                f"{statement.place}: the script cannot go on from {rest[0].statement.place}. This "
                "statement kept data in a session that is gone. A write has finished since, "
                "so running it again could give other data.",
                f"{START_OVER} A script that uses a real table for this can be resumed.",
            )
    return replay + rest


def _holds_data(statement: Statement) -> bool:
    return statement.effect == Effect.SNAPSHOT or (
        statement.effect == Effect.WRITE and bool(statement.session_object)
    )


def _may_use(statement: Statement, name: str | None) -> bool:
    if name is None or name == ANYTHING or statement.keys & {"CALL", "EXECUTE", "EXEC"}:
        return True
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", statement.text, re.I))

"""What a statement does, which decides whether it may ever be sent twice. In doubt, it is a write."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError

from slotwise.services.sql.splitting import QUOTED, Word


class Effect(Enum):
    READ = auto()
    WRITE = auto()
    # Changes the session, and the same way whenever it runs: SET, USE, a temporary view.
    SETTING = auto()
    # Puts data in the session, which would differ after a write: a temporary table, a computed variable.
    SNAPSHOT = auto()
    BEGIN = auto()
    # COMMIT or ROLLBACK.
    END = auto()


# What a statement holds when that has no name, and so may matter to any later statement.
ANYTHING = "*"
QUERIES = {"SELECT", "WITH", "VALUES", "TABLE", "FROM", "("}
CHANGES = {"INSERT", "UPDATE", "DELETE", "MERGE"}
_LOOKS = {"SHOW", "DESCRIBE", "DESC", "SUMMARIZE", "LIST", "LS"}
_WRITING = CHANGES | {"INTO", "CREATE", "EXECUTE", "NEXTVAL", "SETVAL"}
_SETTINGS = {"USE", "RESET", "UNSET", "INSTALL", "ATTACH", "DETACH", "PREPARE", "DEALLOCATE", "DISCARD"}
_SETTINGS |= {"ADD", "CACHE", "UNCACHE", "CLEAR"}
_TEMPORARY = {"TEMP", "TEMPORARY", "VOLATILE"}
_FILLERS = {"OR", "REPLACE", "GLOBAL", "LOCAL", "IF", "NOT", "EXISTS", "LAZY", "VAR", "VARIABLE", "@"}
_FILLERS |= _TEMPORARY | {"TABLE", "VIEW", "INTO", "FROM", "SEQUENCE", "OVERWRITE", "ONLY"}
_COMPUTED = re.compile(r"\(|SELECT|CURRENT_\w+|LOCALTIME\w*|SYSDATE")
# In the other dialects a function that a query calls may write.
_PURE_FUNCTIONS = {"databricks", "duckdb", "sqlite"}
_BUILT_IN = re.compile(
    r"pg_sleep\w*|pg_\w*(size|pretty|typeof)|current_\w+|jsonb?_\w+|to_\w+|age|identifier|system\$wait", re.I
)


class Effects:
    """Reads a script's statements in order, and remembers the temporary objects that they make."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._temporary: dict[str, Effect] = {}

    def of(self, words: Sequence[Word], text: str) -> tuple[Effect, str | None]:
        """The effect, and the name of the session's object that the statement makes or changes."""
        keys = [word.key for word in words]
        if keys[0] in ("USE", "ROLLBACK", "ABORT", "DISCARD") or {"RENAME", "SEARCH_PATH"} & {*keys}:
            # A temporary object's name may now mean a permanent one.
            self._temporary.clear()
        effect, name = self._of(words, keys, text)
        if effect == Effect.SNAPSHOT and "SELECT" in keys and not self._calls_nothing_unknown(keys, text):
            return Effect.WRITE, name or ANYTHING
        return effect, (name or ANYTHING) if effect == Effect.SNAPSHOT else name

    def _of(self, words: Sequence[Word], keys: list[str], text: str) -> tuple[Effect, str | None]:
        first, second, *_ = *keys, ""
        if first in ("BEGIN", "START") and ";" not in keys and "END" not in keys:
            return (Effect.BEGIN if first == "BEGIN" or second == "TRANSACTION" else Effect.WRITE), None
        if first in ("COMMIT", "ROLLBACK", "END", "ABORT") and not {"TO", "PREPARED"} & {*keys}:
            return Effect.END, None
        if first in ("SET", "DECLARE") and ";" not in keys:
            if second in ("GLOBAL", "PERSIST", "PASSWORD", "TAG") and self._dialect != "duckdb":
                return Effect.WRITE, None
            computed = any(map(_COMPUTED.fullmatch, keys))
            variable = (
                first == "DECLARE" or second in ("VAR", "VARIABLE", "@") or self._dialect == "snowflake"
            )
            return (Effect.SNAPSHOT if computed else Effect.SETTING), _name(words[1:]) if variable else None
        if made := self._made(words, keys):
            if made[1] and "DROP" not in keys:
                self._temporary[made[1]] = made[0]
            return made
        if self._is_setting(keys, first, second):
            in_memory = first == "ATTACH" and any(word.text == ":memory:" for word in words)
            return (Effect.SNAPSHOT if in_memory else Effect.SETTING), None
        if first in _LOOKS:
            return Effect.READ, None
        if first in QUERIES | {"EXPLAIN", "PIVOT", "UNPIVOT"} and not _WRITING & {*keys}:
            if "SET_CONFIG" in keys:
                plain = keys.count("(") == 1 and "FROM" not in keys
                return (Effect.SETTING, None) if plain else (Effect.WRITE, ANYTHING)
            return (Effect.READ if self._calls_nothing_unknown(keys, text) else Effect.WRITE), None
        return self._change(words, keys)

    def _made(self, words: Sequence[Word], keys: list[str]) -> tuple[Effect, str | None] | None:
        if keys[0] == "CACHE" and "SELECT" in keys:
            return Effect.SNAPSHOT, _name(words[1:])
        if keys[0] == "SELECT" and "INTO" in keys:
            rest = words[keys.index("INTO") + 1 :]
            return (Effect.SNAPSHOT, _name(rest)) if rest and rest[0].key in _TEMPORARY else None
        modifiers = [key for key in keys[1:6] if key not in ("OR", "REPLACE", "GLOBAL", "LOCAL")]
        if keys[0] != "CREATE" or len(modifiers) < 2 or modifiers[0] not in _TEMPORARY:
            return None
        if modifiers[1] not in ("TABLE", "SEQUENCE", "STAGE"):
            return Effect.SETTING, _name(words[1:]) if modifiers[1] == "VIEW" else None
        name = _name(words[1:]) if modifiers[1] != "STAGE" else None
        return (Effect.WRITE if CHANGES & {*keys} and "RETURNING" in keys else Effect.SNAPSHOT), name

    def _is_setting(self, keys: list[str], first: str, second: str) -> bool:
        if self._dialect == "duckdb" and first == "CREATE" and "SECRET" in keys[1:4]:
            return "PERSISTENT" not in keys[1:4]
        return (
            first in _SETTINGS
            or (first, second) in (("ALTER", "SESSION"), ("DROP", "TEMPORARY"))
            or (first == "LOAD" and second != "DATA")
            or (first == "PRAGMA" and "(" not in keys)
        )

    def _change(self, words: Sequence[Word], keys: list[str]) -> tuple[Effect, str | None]:
        """A write, unless all that it changes is one temporary object."""
        name = None
        if keys[0] in CHANGES | {"DROP", "TRUNCATE", "COPY"} and not {"RETURNING", "TO", "ALL"} & {*keys}:
            name = _name(words[1:])
        if name is None or name not in self._temporary or (keys[0] in ("DROP", "TRUNCATE") and "," in keys):
            return Effect.WRITE, None
        if keys[0] == "DROP":
            return (Effect.SETTING if self._temporary.pop(name) == Effect.SETTING else Effect.SNAPSHOT), name
        # A write to a temporary view reaches the table behind it.
        return (Effect.SNAPSHOT, name) if self._temporary[name] == Effect.SNAPSHOT else (Effect.WRITE, None)

    def _calls_nothing_unknown(self, keys: list[str], text: str) -> bool:
        if (
            self._dialect in _PURE_FUNCTIONS
            or "(" not in keys
            or (keys[0] == "EXPLAIN" and "ANALYZE" not in keys)
        ):
            return True
        if keys[0] not in QUERIES | CHANGES | {"CREATE", "SET"}:
            return False
        try:
            calls = parse_one(text, dialect=self._dialect).find_all(exp.Anonymous, exp.Command)
        except (SqlglotError, RecursionError):
            return False
        return all(_BUILT_IN.fullmatch(call.name) for call in calls)


def _name(words: Sequence[Word]) -> str | None:
    """The first name, if it is not a qualified one."""
    for place, word in enumerate(words):
        if word.key not in _FILLERS:
            qualified = place + 1 < len(words) and words[place + 1].key == "."
            return (
                None
                if qualified or not (word.key == QUOTED or word.key.isidentifier())
                else word.text.lower()
            )
    return None

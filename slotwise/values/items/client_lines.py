"""Recognizing the lines that SQL clients and export tools print around and between rows."""

import re

# Only so much of a line is looked at, which keeps the time to match it small.
_LONGEST = 300


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))


_NUMBER = r"(\d[\d,]{0,15})"
_ROW_COUNT = _any_of(
    # psql, in any language, and sqlcmd.
    rf"\({_NUMBER} ?[^\W\d][\w() ]{{0,30}}\)$",
    # mysql, snowsql, beeline, SQL*Plus and Db2.
    rf"{_NUMBER} (?i:row|record)(?:s|\(s\))? (?:in set|produced|selected|returned|affected)\b",
    # DuckDB, and spark-sql.
    rf"{_NUMBER} rows?(?: +\d+ columns?)?$",
    rf"Time taken: .*Fetched {_NUMBER} row",
    r"(?:Empty set|[Nn]o rows selected)(?:$| \()",
)
_MESSAGE = _any_of(
    r"(?:Time|Elapsed|Time taken|Completion time): \d|Run Time(?: \(s\))?: ",
    r"(?:NOTICE|WARNING|INFO|HINT|DETAIL|Warning): |mysql: \[Warning\]",
    r"(?:Timing|Pager usage|Output format|Field separator|Expanded display|Null display) is ",
    r"Changed (?:database context|language setting) to |You are now connected to |Query OK, ",
    r"\* SnowSQL \*|Type SQL statements or |Goodbye!$|COPY \d+$",
    # Comments, and the first line of Windows PowerShell's Export-Csv.
    r"# |-- |#TYPE ",
)
_ERROR = _any_of(
    r"(?:psql:\S* )?(?i:error|fatal): |ERROR \d+|Msg \d+, Level |Sqlcmd: Error|ORA-\d{5}",
    r"\w+ [Ee]rror(?: near line \d+)?: |\d{6} \(\w{5}\): ",
)
_CUT_SHORT = _any_of(r"only showing top \d+ row", r".*\((?:\d+|>\d+ rows, \d+) shown\)", r"·[ ·│]*$")
_ONE_RECORD = _any_of(r"-\[ RECORD \d+ \]|-RECORD \d+-|\*+ \d+\. row \*+$")
_RULE = re.compile(r"[-=+|:,;\s\u2500-\u257f]+")
_STROKE = re.compile("[-=─═]")


def row_count(line: str) -> int | None:
    """The number of rows that a footer such as `(2 rows)` states, or None if the line is no such footer."""
    if not (match := _ROW_COUNT.match(line[:_LONGEST])):
        return None
    return int(match[match.lastindex].replace(",", "")) if match.lastindex else 0


def is_message(line: str) -> bool:
    return bool(_MESSAGE.match(line[:_LONGEST]))


def is_rule(line: str) -> bool:
    """Whether the line is only drawn, like `------+---`."""
    return bool(_RULE.fullmatch(line) and _STROKE.search(line))


def fault(line: str) -> str | None:
    """Why a file with this line cannot be trusted to hold all of its rows, one to a line."""
    line = line[:_LONGEST]
    if _ERROR.match(line):
        return f"this is an error message, so rows may be missing: {line[:100]!r}"
    if _CUT_SHORT.match(line):
        return "the SQL client has left out some rows or columns"
    return "the SQL client has printed each field on a line of its own" if _ONE_RECORD.match(line) else None

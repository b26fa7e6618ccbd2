"""The options of a `sql` task, and what its flow would refuse, as far as that is known with no server."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, Seq, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import RemoteKind
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.validation import misspelt
from slotwise.service import Adapter, Service
from slotwise.services.sql.engines import DIALECTS, FORMS, connect, kind_of
from slotwise.services.sql.templates import refuse_templates
from slotwise.values.references import expressions, picks


class Sql(RemoteKind):
    """Run a SQL file or a query."""

    file_keys = ("items", "file")
    takes_null = True

    file: v.Word | None = Field(default=None, description="A file of SQL statements.")
    query: v.Word | None = Field(default=None, description="The SQL itself, in place of a file.")
    connection: v.Word = Field(description="A saved block as TYPE/NAME, or a .duckdb file.")
    output: v.Word | None = Field(default=None, description="A file for the last statement's result.")

    @classmethod
    def takes_expression(cls, place: Place) -> bool:
        return place[0] != "query"

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        yield from super().check(task, kind, platform)
        if task.has("sql", "file") and task.has("sql", "query"):
            yield task.problem(
                ["sql", "query"], f"{task.title} has both a file and a query", "Keep one of them."
            )
        elif not (task.has("sql", "file") or task.has("sql", "query") or misspelt(task.node["sql"], Sql)):
            yield task.problem(["sql"], f"{task.title} has no 'file' and no 'query'", "Add one of them.")
        if task.parent and task.has("sql", "output"):
            what = f"each item of {task.title} would overwrite the same file"
            yield task.problem(["sql", "output"], what, "Write it in a task after the steps.")
        connection = task.literal("sql", "connection")
        engine = kind_of(connection) if connection else None
        if connection and not engine:
            what = f"the connection of {task.title} is neither a saved block nor a DuckDB file"
            yield task.problem(["sql", "connection"], what, f"Write {FORMS}.")
        else:
            yield from _check_script(task, DIALECTS[engine] if engine else None)

    @classmethod
    def adapter(cls, service: Service, options: dict[str, Any], encoding: str) -> Adapter:
        engine = connect(options["connection"]).loaded(options.get("file"), options.get("query"), encoding)
        return engine.writing_to(options.get("output"))


def _check_script(task: Entry, dialect: str | None) -> Iterator[Problem]:
    """Where the dialect is known only once the task runs, the statements cannot be told apart yet."""
    file, query = task.bundled_file(task.literal("sql", "file")), at(task.node, "sql", "query")
    if not (file or (isinstance(query, str) and task.has("sql", "query") and not any(expressions(query)))):
        return
    # sqlglot takes as long to import as the rest of a check does.
    from slotwise.services.sql.script import needed, parse_script, script_text

    place, given = ("sql", "file" if file else "query"), _given(task)
    try:
        text, source = (script_text(str(file), task.encoding), str(file)) if file else (str(query), "query")
        if not dialect:
            return refuse_templates(text, source)
        statements = parse_script(text, source, dialect)
    except SlotwiseError as error:
        yield task.problem(place, error.message.rstrip("."), error.remedy or "Correct that file.")
        return
    for name, used_at in sorted(needed(statements).items()):
        if given is not None and name not in given:
            what = f"{task.title} gives no value for :{name}, which {used_at} uses"
            yield task.problem(place, what, f"Add `param: {{{name}: VALUE}}` under its `sql:`.")


def _given(task: Entry) -> set[str] | None:
    """The names that every run of the script gets a value for, or None where that cannot be told now."""
    if "for_each" in task.misspelt or misspelt(task.node["sql"], Sql) & {"param", "items"}:
        return None
    param, (_, items) = at(task.node, "sql", "param"), task.items()
    if task.has("sql", "param") and not isinstance(param, Map | Seq):
        return None
    names = [str(each).partition("=")[0] for each in param] if isinstance(param, Map | Seq) else []
    if items is not None:
        if (fields := task.item_fields) is None or isinstance(fields, SlotwiseError):
            return None
        weights = (at(task.node, "weight"), at(task.node, "sql", "weight"))
        names += [field for field in fields if not picks(param) or field in weights]
    return {name.lower() for name in names}

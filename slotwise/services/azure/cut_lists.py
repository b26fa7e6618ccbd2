"""A Lookup keeps at most 5,000 rows, and says nothing of the rest. Such a list is an error wherever it is read."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

Json = Mapping[str, Any]

MOST_LOOKUP_ROWS = 5000
_COMPUTING = ("Filter", "SetVariable", "AppendVariable")
_READ = re.compile(r"(activity|variables)\s*\(\s*'((?:[^']|'')*)'", re.I)


def cut_outputs(last_runs: Mapping[str, Json], defined: Mapping[str, Json]) -> dict[str, str]:
    """For each activity whose output is a list that was cut, or was computed from one, why it cannot be used."""
    found = {name: why for name, run in last_runs.items() if (why := _why_cut(name, run))}
    sources = {("activity", name.casefold()): why for name, why in found.items()}
    computing = [name for name, run in last_runs.items() if run.get("activityType") in _COMPUTING]
    known = 0
    while known != len(found):
        known = len(found)
        for name in computing:
            # Where the definition is not known, the activity may have read anything.
            read = _reads(name, defined) if name in defined else list(sources)
            if name not in found and (why := next(filter(None, map(sources.get, read)), None)):
                variable = ((defined.get(name) or {}).get("typeProperties") or {}).get("variableName", "")
                found[name] = sources["activity", name.casefold()] = why
                sources["variables", variable.casefold()] = why
    return found


def _why_cut(name: str, run: Json) -> str | None:
    output = run.get("output")
    if run.get("activityType") != "Lookup" or not (isinstance(output, Mapping) and "count" in output):
        return None
    if output["count"] == MOST_LOOKUP_ROWS:
        return (
            f"the Lookup {name!r} gave exactly {MOST_LOOKUP_ROWS:,} rows, which is the most that it keeps, so the list "
            "was probably cut. Read it with a `sql` task, or in pages of fewer rows"
        )
    if (shown := len(output.get("value") or ())) < output["count"]:
        return f"the Lookup {name!r} gave {output['count']:,} rows, and the service shows only {shown:,}"
    return None


def _reads(name: str, defined: Mapping[str, Json]) -> Iterable[tuple[str, str]]:
    """What the activity's expressions name, and the items of any loop around it."""
    texts: list[Any] = [defined[name]]
    for loop in (each for each in defined.values() if each["type"] == "ForEach"):
        own = loop.get("typeProperties") or {}
        if f'"name": {json.dumps(name)}' in json.dumps(own.get("activities"), default=str):
            texts.append(own.get("items"))
    found = _READ.findall(json.dumps(texts, ensure_ascii=False, default=str))
    return [(root.lower(), read.replace("''", "'").casefold()) for root, read in found]

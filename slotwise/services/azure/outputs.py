"""A pipeline run's return value and its activities' outputs, from the records of its activity runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from slotwise.service import Output
from slotwise.services.azure.cut_lists import cut_outputs
from slotwise.values.codec import Withheld

Json = Mapping[str, Any]

RETURN_VALUE = "pipelineReturnValue"
_BRANCHES = ("activities", "ifTrueActivities", "ifFalseActivities", "defaultActivities")


def output_of(definition: Json, activity_runs: Iterable[Json], read_run: Callable[[], Json]) -> Output:
    """An activity that ran several times, as in a loop or after a retry, has the output of its last run."""
    defined = {each["name"]: each for each in all_activities(definition.get("activities"))}
    rows = _in_order(activity_runs)
    outputs: dict[str, Any] = {}
    ends: dict[str, Any] = {}
    setter = None
    for row in rows:
        name, output = row["activityName"], row.get("output")
        activity = defined.get(name) or {}
        is_failed = row.get("status") == "Failed"
        ends[name] = {"status": row.get("status"), "error": row.get("error") if is_failed else None}
        if row.get("activityType") in ("SetVariable", "AppendVariable") and row.get("status") == "Succeeded":
            # The shape of these activities' output is not documented, and their input holds the value too.
            given = row.get("input") or {}
            output = {**({"value": given["value"]} if "value" in given else {}), **(output or {})}
        is_named = isinstance(output, dict) and output.get("name") == RETURN_VALUE
        if is_named or (activity.get("typeProperties") or {}).get("setSystemVariable"):
            setter = setter if is_failed else name
        # Microsoft does not say what stands in place of a secure output, so whatever does is left out.
        if output is None or (is_failed and not output) or (activity.get("policy") or {}).get("secureOutput"):
            continue
        outputs[name] = output
    cut = cut_outputs({row["activityName"]: row for row in rows}, defined)
    for name in cut.keys() & outputs.keys():
        outputs[name] = dict.fromkeys(outputs[name], Withheld(cut[name]))
    if setter in cut:
        return Output(Withheld(cut[setter]), outputs, ends)
    return Output(setter and _return_value(setter, outputs, read_run), outputs, ends)


def is_whole(definition: Json, activity_runs: Sequence[Json]) -> bool:
    """Whether the list can be that of a run which has ended. Microsoft does not say that it never lags."""
    ends = {row["activityName"].casefold(): row.get("status") for row in _in_order(activity_runs)}
    if any(row.get("status") in ("Queued", "InProgress") for row in activity_runs) or not (
        ends or definition
    ):
        return False

    def is_met(need: Json) -> bool:
        end, wanted = ends.get(need["activity"].casefold()), need["dependencyConditions"]
        return end in wanted or ("Completed" in wanted and end in ("Succeeded", "Failed"))

    return all(
        each["name"].casefold() in ends
        for each in definition.get("activities") or []
        if each.get("state") != "Inactive" and all(map(is_met, each.get("dependsOn") or []))
    )


def _in_order(activity_runs: Iterable[Json]) -> list[Json]:
    return sorted(activity_runs, key=lambda row: str(row.get("activityRunStart") or ""))


def errors_of(activity_runs: Iterable[Json], otherwise: str) -> str:
    lines = []
    for activity in activity_runs:
        if activity.get("status") == "Failed":
            error = activity.get("error") or {}
            code, message = error.get("errorCode") or "none", error.get("message") or otherwise
            lines.append(f"Activity {activity.get('activityName')} failed with code {code}: {message}")
    return "\n  ".join(islice(dict.fromkeys(lines), 10))


def _return_value(setter: str, outputs: Json, read_run: Callable[[], Json]) -> Any:
    """No place is documented to hold the value, so the run and the activity are both tried."""
    value = read_run().get(RETURN_VALUE) or (outputs.get(setter) or {}).get("value")
    if isinstance(value, list) and all(isinstance(each, dict) and "key" in each for each in value):
        # This is the form in which a definition gives it.
        typed = {each["key"]: each.get("value") for each in value}
        value = {
            name: each.get("content") if isinstance(each, dict) else each for name, each in typed.items()
        }
    if not isinstance(value, dict):
        why = f"the activity {setter!r} set a return value, which the service hides, as if it were secure"
        # This is an error only where the value is read, and a task may read just the activities.
        return Withheld(why)
    return value


def all_activities(node: Any) -> Iterator[Json]:
    """The activities in a list of them, with those inside loops and branches."""
    for activity in node if isinstance(node, list) else ():
        yield activity
        own = activity.get("typeProperties") or {}
        cases = own.get("cases") or [] if activity.get("type") == "Switch" else []
        for branch in [*map(own.get, _BRANCHES), *(case.get("activities") for case in cases)]:
            yield from all_activities(branch)

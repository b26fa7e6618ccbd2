"""Data Factory's limits, checked on each pipeline that an import writes."""

from collections.abc import Iterator

from slotwise.importers.adf.definition import Json, Obstacle, with_inner

MOST_PARAMETERS, MOST_ACTIVITIES, MOST_EXPRESSION_CHARACTERS = 50, 120, 8192


def check_limits(properties: Json) -> None:
    if len(properties["parameters"]) > MOST_PARAMETERS:
        raise Obstacle(
            f"a part of it would need more than {MOST_PARAMETERS} parameters.", "Merge some of them."
        )
    activities = list(with_inner(properties["activities"]))
    if len(activities) > MOST_ACTIVITIES:
        raise Obstacle(
            f"a part of it would have more than {MOST_ACTIVITIES} activities.", "Split the pipeline."
        )
    # An inner activity comes first, so that it is named, and not the one around it.
    for activity in reversed(activities):
        if (longest := max(map(len, _expressions(activity)), default=0)) > MOST_EXPRESSION_CHARACTERS:
            raise Obstacle(
                f"an expression of {activity['name']!r} would grow to {longest:,} characters, "
                f"and the factory takes {MOST_EXPRESSION_CHARACTERS:,}.",
                "Build the value in several steps.",
            )


def _expressions(node: object) -> Iterator[str]:
    if isinstance(node, str) and (node.startswith("@") or "@{" in node):
        yield node
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _expressions(inner)

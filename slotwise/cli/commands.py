"""Every command, as an attribute of this module that is imported only when it is asked for."""

from pkgutil import resolve_name
from typing import Any

from slotwise import registry

# The commands that belong to no service: where each is, and its line in `slotwise --help`.
OWN = {
    "pipeline": ("pipeline:pipeline", "Check, test, build, run and deploy pipelines written in YAML."),
    "import": ("importing:importing", "Turn another tool's pipelines into slotwise's."),
    "runs": ("runs:runs", "List the recent runs, with the counts of their items."),
    "status": ("status:status", "Show where each task and item of a run stands, also after a kill."),
    "grid": ("grid:grid", "Show a pipeline's tasks by its ticks."),
    "logs": ("logs:logs", "Print the log of a run, or of one task or item."),
    "resume": ("resume:resume", "Continue a run with its own arguments."),
    "mark": ("mark:mark", "Overrule how a task or an item has ended."),
    "cancel": ("cancel:cancel", "Cancel a run, and the remote runs that it has going."),
    "recovery": ("recovery:recovery", "Let another worker take over a deployed run that has died."),
    "doctor": ("doctor:doctor", "Check the server, the work pool, its workers and each saved block."),
}


def summaries() -> dict[str, str]:
    """Each command's line in `slotwise --help`, by its name."""
    broken = dict.fromkeys(registry.plug_ins().broken, "This plug-in cannot be loaded. Run it to see why.")
    services = {
        name: each.summary for name, each in registry.services().items() if registry.has_command(each)
    }
    return broken | services | {name: summary for name, (_, summary) in OWN.items()}


def exists(name: str) -> bool:
    """No plug-in is loaded to answer this for one of slotwise's own commands."""
    service = registry.built_in().get(name)
    return name in OWN or (registry.has_command(service) if service else name in summaries())


def __getattr__(name: str) -> Any:
    if name in OWN:
        return resolve_name(f"slotwise.cli.{OWN[name][0]}")
    if name.startswith("_"):
        raise AttributeError(name)
    from slotwise.cli.service_command import command_of

    return command_of(name)

"""`slotwise import adf`."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.files import UTF_8, check_encoding
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count, printable

if TYPE_CHECKING:
    from slotwise.importers.adf.sources import Found

LIVE = "data-factory/"
COLUMNS = ["file", "pipeline", "loop", "moved", "reason"]


def import_adf(
    source: str,
    /,
    *,
    output: Path,
    factory: str | None = None,
    publish: bool = False,
    force: bool = False,
    watch_folders: bool = False,
    encoding: str = UTF_8,
    format: Format = "table",
) -> None:
    """Move the ForEach loops of Data Factory, Synapse or Fabric pipelines to slotwise.

    Example: `slotwise import adf my-factory/ --output pipelines/`

    Parameters
    ----------
    source
        A JSON file or a folder of them, or data-factory/NAME for the live factory of that block.
    output
        The folder for the slotwise pipelines. The factory's new pipelines go into factory/ under it.
    factory
        The block that the tasks call. Default: the live factory's, or else prod.
    publish
        Create the new pipelines in the live factory.
    force
        Overwrite files that have been edited since the last import.
    watch_folders
        Carry storage-event triggers over, though subfolders are not seen and an empty blob starts a run.
    encoding
        The encoding of the source's files that have no byte order mark.
    format
        How to print the row of each loop.
    """
    from slotwise.importers.adf.sources import read

    check_encoding(encoding)
    if not source.startswith(LIVE) or Path(source).exists():
        if publish:
            raise UsageError("--publish needs a live factory.", f"Give {LIVE}NAME as the source.")
        found = read(Path(source), output, encoding)
        _import(found, output, factory or "prod", force, watch_folders, format)
    else:
        from slotwise.blocks import DataFactory
        from slotwise.cli.server import prefect_server
        from slotwise.importers.adf import live
        from slotwise.secrets import load_block
        from slotwise.services.adf.client import FactoryClient

        with prefect_server():
            client = FactoryClient(load_block(DataFactory, source))
            found, block = live.read_factory(client, source), factory or source.removeprefix(LIVE)
            names = _import(
                found, output, block, force, watch_folders, format, lambda *each: live.timings(client, *each)
            )
            for line in live.publish(client, _as_written(output, names)) if publish else ():
                _say(line)
    if found.errors:
        raise SlotwiseError(
            "\n".join([f"{count(len(found.errors), 'file')} could not be read.", *map(str, found.errors)])
        )


def _import(
    found: "Found",
    output: Path,
    block: str,
    force: bool,
    watch_folders: bool,
    format: Format,
    timings: Callable[..., Mapping[str, Any]] | None = None,
) -> list[str]:
    """Returns the names of the factory's new pipelines."""
    from slotwise.importers.adf.plan import plan
    from slotwise.importers.adf.writing import earlier_names, write

    rows: list[list[object]] = []
    imports = plan(found.with_triggers(), block, earlier_names(output), watch_folders)
    files = {name: text for each in imports for name, text in each.files.items()}
    for path in write(output, files, force):
        _say(f"{path} has been edited, so it was left as it is. --force overwrites it.")
    for each in imports:
        definition = each.definition
        times = timings(definition, each.translation.bodies) if timings and each.loops else {}
        for loop, obstacle in each.loops.items():
            reason = (
                f"{obstacle.message[0].upper()}{obstacle.message[1:]} {obstacle.remedy}" if obstacle else ""
            )
            moved = obstacle is None if format == "json" else str(obstacle is None).lower()
            rows.append([definition.file, definition.name, loop, moved, reason])
            rows[-1] += times.get(loop, (None, None)) if timings else ()
        for note in each.notes if each.files or each.is_only_called else ():
            _say(f"{definition.name}: {note}")
    write_rows(COLUMNS + (["seconds_now", "seconds_predicted"] if timings else []), rows, format)
    _say(f"Moved {sum(not row[4] for row in rows):,} of {count(len(rows), 'loop')} into {output}.")
    return [Path(name).stem for name in files if name.startswith("factory/")]


def _as_written(output: Path, names: list[str]) -> dict[str, Any]:
    """What is published is what the folder holds, with any edits."""
    from slotwise.importers.adf.sources import read_json

    return {name: read_json(output / "factory" / f"{name}.json") for name in names}


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)

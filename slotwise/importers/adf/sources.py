"""Reading pipelines and triggers from files, in any of the forms in which factories and workspaces keep them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import UTF_8, file_error, read_text
from slotwise.importers.adf.arm import Template
from slotwise.importers.adf.definition import (
    MADE_BY_IMPORT,
    Definition,
    Json,
    Obstacle,
    Trigger,
    key,
    needs,
    with_inner,
    written_variable,
)
from slotwise.importers.adf.names import original_of
from slotwise.importers.adf.references import Reference, quoted, rewritten
from slotwise.pipelines.language.sources import walk

MOST_BYTES = 64 * 2**20
# Fabric keeps a pipeline in the folder NAME.DataPipeline, as these two files.
FABRIC_FOLDER, FABRIC_FILE, FABRIC_PLATFORM = ".DataPipeline", "pipeline-content.json", ".platform"
# What reading JSON of the wrong shape raises.
WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


@dataclass
class Found:
    pipelines: list[Definition] = field(default_factory=list)
    # Each trigger's name and properties, and the file or folder whose pipelines it can name.
    triggers: list[tuple[str, Json, str]] = field(default_factory=list)
    errors: list[SlotwiseError] = field(default_factory=list)

    def with_triggers(self) -> list[Definition]:
        for name, trigger, scope in sorted(
            self.triggers, key=lambda each: each[1].get("runtimeState") != "Started"
        ):
            with suppress(*WRONG_SHAPE):
                calls = trigger.get("pipelines") or [trigger["pipeline"]]
                started = [call["pipelineReference"]["referenceName"] for call in calls]
                for call, wanted in zip(calls, map(key, started), strict=True):
                    for each in self.pipelines:
                        if key(each.name) == wanted and f"{each.file}/".startswith(scope):
                            each.triggers.append(
                                Trigger(name, trigger, call.get("parameters") or {}, started)
                            )
        return self.pipelines


def read(source: Path, but: Path, encoding: str = UTF_8) -> Found:
    """`but` is the folder of the output, which may lie inside the source."""
    if not source.exists():
        raise SlotwiseError(
            f"{source}: there is no such file or folder.",
            "Name a JSON file, a folder of them, or data-factory/BLOCK.",
        )
    found, files = Found(), [source]
    if source.is_dir():
        files = [
            f
            for f in walk(source)
            if f.suffix.lower() == ".json" and not f.resolve().is_relative_to((but / "factory").resolve())
        ]
    for file in files:
        shown = file.relative_to(source).as_posix() if source.is_dir() else file.name
        try:
            own, content = Found(), read_json(file, encoding)
            _read_file(file, shown, content, own, encoding)
            if not (
                source.is_dir() or own.pipelines or (isinstance(content, dict) and "resources" in content)
            ):
                raise file_error(file, 1, "this is neither a pipeline nor an ARM template")
            found.pipelines += [each for each in own.pipelines if not is_made_by_import(each.properties)]
            found.triggers += own.triggers
        except SlotwiseError as error:
            found.errors.append(error)
        except WRONG_SHAPE as error:
            what = f"a pipeline in it is not as Data Factory writes one ({type(error).__name__}: {str(error)[:80]})"
            found.errors.append(file_error(file, 1, what, "Export it again."))
    return found


def is_made_by_import(properties: Json) -> bool:
    """Fabric has no annotations, so the description tells too."""
    return MADE_BY_IMPORT in (properties.get("annotations") or ()) or bool(
        original_of(properties.get("description"))
    )


def checked(definition: Definition) -> Definition:
    """Raises one of WRONG_SHAPE unless each activity has a name, a type and valid dependencies."""
    for activity in with_inner(definition.properties["activities"]):
        key(activity["name"]), key(activity["type"]), needs(activity)
    return definition


def read_json(file: Path, encoding: str | None = None) -> Any:
    try:
        return json.loads(read_text(file, MOST_BYTES, encoding), strict=False)
    except json.JSONDecodeError as error:
        raise file_error(
            file, error.lineno, f"this is not valid JSON: {error.msg}", "Export it again."
        ) from None
    except RecursionError:
        raise file_error(file, None, "the JSON is nested too deeply") from None


def _read_file(file: Path, shown: str, content: Any, found: Found, encoding: str) -> None:
    if isinstance(content, dict) and "resources" in content and "properties" not in content:
        return _read_template(Template(content, _parameter_file(file, encoding)), shown, found)
    # The Azure CLI prints a list, with each pipeline's properties beside its name.
    listed = content.get("value", [content]) if isinstance(content, dict) else content
    for entry in (each for each in listed if isinstance(each, dict)) if isinstance(listed, list) else ():
        properties = entry.get("properties", entry)
        if isinstance(properties, dict) and "activities" in properties:
            is_fabric = file.name.lower().endswith(FABRIC_FILE) or "objectId" in entry
            name = str(entry.get("name") or _name_from_path(file))
            kind = "fabric" if is_fabric else _kind(str(entry.get("type")), properties, file)
            ids = (entry.get("objectId"), _logical_id(file)) if is_fabric else (None, None)
            found.pipelines.append(checked(Definition(shown, name, kind, properties, *ids)))
        elif isinstance(properties, dict) and str(properties.get("type")).endswith("Trigger"):
            # A repository keeps its triggers in a folder beside that of its pipelines.
            factory = Path(shown).parent.parent.as_posix()
            found.triggers.append(
                (str(entry.get("name")), properties, "" if factory == "." else f"{factory}/")
            )
    return None


def _read_template(outer: Template, shown: str, found: Found) -> None:
    first, unread_triggers = len(found.pipelines), []
    for template, resource in outer.resources():
        kind, name = str(resource.get("type")).lower(), template.name_of(resource)
        if kind.endswith("triggers"):
            try:
                found.triggers.append((name, template.resolved(resource["properties"]), f"{shown}/"))
            except Obstacle as obstacle:
                note = f"The trigger {name} stays in the factory, because {obstacle.message}"
                unread_triggers.append((note, str(resource["properties"])))
        elif kind.endswith("pipelines") and "activities" in resource.get("properties", {}):
            definition = Definition(
                shown, name, "synapse" if "synapse" in kind else "adf", resource["properties"]
            )
            try:
                template.assumed.clear()
                _resolve(definition, template)
            except Obstacle as obstacle:
                definition.obstacle = obstacle
            if template.assumed:
                names = ", ".join(sorted(template.assumed))
                definition.notes.append(
                    f"Its template leaves these names open, so check them under factory/: {names}."
                )
            found.pipelines.append(checked(definition))
    for definition in found.pipelines[first:]:
        definition.notes += [note for note, text in unread_triggers if repr(definition.name) in text]


def _resolve(definition: Definition, template: Template) -> None:
    """A default that the template leaves open becomes a parameter that each run must give."""
    given = definition.properties
    found: Json = {
        name: template.resolved(given[name]) for name in ("activities", "concurrency") if name in given
    }
    found |= {"annotations": given.get("annotations")}
    found |= {"parameters": {}, "variables": {}}
    written = set(map(written_variable, with_inner(found["activities"])))
    for section in ("parameters", "variables"):
        for name, spec in (given.get(section) or {}).items():
            try:
                found[section][name] = template.resolved(spec)
                continue
            except Obstacle:
                if section == "variables" and (
                    key(name) in written or key(name) in map(key, found["parameters"])
                ):
                    raise
            found["parameters"][name] = {"type": str(spec["type"]).lower().replace("boolean", "bool")}
            definition.open_parameters.append(name)
            if section == "variables":
                found["activities"] = [
                    rewritten(each, partial(_as_parameter, name)) for each in found["activities"]
                ]
    definition.properties = found


def _as_parameter(variable: str, found: Reference) -> str | None:
    is_that = found.root == "variables" and key(found.name) == key(variable)
    return f"pipeline().parameters[{quoted(variable)}]" if is_that else None


def _parameter_file(template: Path, encoding: str) -> dict[str, Any]:
    """The values in the file of parameters that an export puts beside its template."""
    name = re.sub(r"(?i)^(arm_?)template(forfactory|forworkspace)?\.json$", "", template.name)
    beside: Sequence[Path] = [] if name else sorted(template.parent.glob("*[pP]arameters*.json"))
    with suppress(SlotwiseError, *WRONG_SHAPE):
        values = read_json(beside[0], encoding)["parameters"].items()
        return {
            each: (lambda spec=spec: spec["value"])
            for each, spec in values
            if spec.get("value") not in (None, "")
        }
    return {}


def _kind(resource_type: str, properties: Json, file: Path) -> str:
    activities: Iterator[Json] = with_inner(properties["activities"])
    has_own = any(
        each.get("type") in ("SynapseNotebook", "SparkJob", "SqlPoolStoredProcedure") for each in activities
    )
    workspace = file.resolve().parent.parent
    is_in_workspace = any(
        (workspace / folder).is_dir() for folder in ("notebook", "sqlscript", "bigDataPool")
    )
    # Data Factory can call a Synapse notebook too, but only through a linked service.
    is_linked = any(
        "linkedServiceName" in each
        for each in with_inner(properties["activities"])
        if each.get("type") == "SynapseNotebook"
    )
    return (
        "synapse" if "Synapse" in resource_type or is_in_workspace or (has_own and not is_linked) else "adf"
    )


def _logical_id(file: Path) -> str | None:
    with suppress(SlotwiseError, *WRONG_SHAPE):
        return str(read_json(file.with_name(FABRIC_PLATFORM))["config"]["logicalId"])
    return None


def _name_from_path(file: Path) -> str:
    own = re.sub(rf"(?i)\.?({FABRIC_FILE}|\.json)$", "", file.name)
    return own or file.resolve().parent.name.removesuffix(FABRIC_FOLDER)

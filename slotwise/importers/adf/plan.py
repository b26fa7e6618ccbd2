"""A whole import: each pipeline's files, and for each loop whether anything will really run it here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from slotwise.importers.adf import starts
from slotwise.importers.adf.calls import Callee, link, with_callees
from slotwise.importers.adf.definition import Definition, Json, Obstacle, Trigger, key, with_inner
from slotwise.importers.adf.dependencies import awaited
from slotwise.importers.adf.forms import check_yaml, factory_files, yaml_text
from slotwise.importers.adf.identity import refuse_asking_azure
from slotwise.importers.adf.names import description_of_file, slug, unused
from slotwise.importers.adf.secrecy import refuse_masked
from slotwise.importers.adf.sources import WRONG_SHAPE
from slotwise.importers.adf.translate import Setting, Translation, pipeline_task, translate
from slotwise.importers.adf.triggers import Windows


@dataclass(eq=False)
class Import:
    """One pipeline's share of the import."""

    definition: Definition
    # The name of the YAML file that runs it on its own.
    name: str
    translation: Translation = field(default_factory=Translation)
    # Texts by their paths in the output folder: what it needs to run on its own, and from another pipeline.
    # Both include the files of the pipelines that it calls.
    own_files: dict[str, str] = field(default_factory=dict)
    called_files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_scheduled: bool = False
    # By each tumbling-window trigger's name in lower case, the pipeline that has its schedule, and its windows.
    windows: dict[str, tuple[str, Windows]] = field(default_factory=dict)
    # For each trigger that is in use and is not carried over, why.
    lost_triggers: list[str] = field(default_factory=list)
    # Why nothing would start it here, though its loops could move.
    idle: Obstacle | None = None
    is_only_called: bool = False

    @property
    def loops(self) -> dict[str, Obstacle | None]:
        return {name: obstacle or self.idle for name, obstacle in self.translation.loops.items()}

    @property
    def files(self) -> dict[str, str]:
        """A pipeline without a loop of its own is of use only where something starts it."""
        return {} if self.is_only_called or (self.idle and not self.translation.bodies) else self.own_files


def plan(
    definitions: Sequence[Definition], block: str, earlier: Mapping[str, str], watch_folders: bool = False
) -> list[Import]:
    """`earlier` has, for each name that an earlier import has used, the pipeline that it was used for."""
    link(definitions)
    planner = _Planner(definitions, block, earlier, watch_folders)
    order = with_callees(definitions)
    for definition in order:
        planner.add(definition)
    for definition in reversed(order):
        _judge(planner.imports[definition], planner.imports)
    return [planner.imports[each] for each in definitions]


class _Planner:
    def __init__(
        self, definitions: Sequence[Definition], block: str, earlier: Mapping[str, str], watch_folders: bool
    ) -> None:
        self._block, self._earlier, self._watch_folders = block, earlier, watch_folders
        self._begun, self._added = set[Definition](), set[Definition]()
        self._files, self._pipelines = {"platform"}, {each.name for each in definitions}
        self._callees: dict[Definition, Callee] = {}
        self._called = {callee for each in definitions for callee in each.callees.values()}
        self.imports: dict[Definition, Import] = {}
        # Pipelines with loops choose their names first.
        for each in sorted(definitions, key=lambda each: not _loops(each)):
            self.imports[each] = Import(each, self._new_file(each, each.name))

    def add(self, definition: Definition) -> None:
        """The pipelines that it calls have been added. Those whose windows it waits for are added first."""
        if definition in self._begun:
            return
        self._begun.add(definition)
        for other in self._awaited(definition):
            needed = with_callees([other])
            if (self._begun - self._added).isdisjoint(needed):
                for each in needed:
                    self.add(each)
        self._add(definition)
        self._added.add(definition)

    def _awaited(self, definition: Definition) -> list[Definition]:
        """A trigger's name that several factories of the source have stands for none of them."""
        found = []
        for trigger in definition.triggers:
            with suppress(*WRONG_SHAPE):
                for name in map(key, awaited(trigger)):
                    owners = [each for each in self.imports if name in (key(t.name) for t in each.triggers)]
                    found += owners if len(owners) == 1 else []
        return found

    def _add(self, definition: Definition) -> None:
        own = self.imports[definition]
        try:
            if _loops(definition) or any(each in self._callees for each in definition.callees.values()):
                self._translate(own)
            return
        except Obstacle as error:
            obstacle = error
        except WRONG_SHAPE as error:
            what = (
                f"its pipeline is not as Data Factory writes one ({type(error).__name__}: {str(error)[:80]})."
            )
            obstacle = Obstacle(what, "Export it again.")
        every = with_inner(definition.properties["activities"])
        calls = [each["name"] for each in every if key(each["name"]) in definition.callees]
        stays = Translation(dict.fromkeys(_loops(definition), obstacle), dict.fromkeys(calls, obstacle))
        self.imports[definition] = Import(definition, own.name, stays)

    def _translate(self, own: Import) -> None:
        definition = own.definition
        if not definition.obstacle:
            refuse_masked(definition.properties["activities"])
            refuse_asking_azure(definition)
        triggers = list(self._carried(own))
        # A pipeline has one schedule, and cannot retry itself. Any other trigger gets a file that runs it.
        first = next((each for each in triggers if not each.schedule.needs_a_file), None)
        others = [each for each in triggers if each is not first]
        starts.retype_parameters(definition, next(iter(triggers), None))
        is_called = bool(others) or definition in self._called
        called_name = self._new_file(definition, f"{own.name[:48]}-called") if is_called else ""
        setting = Setting(
            own.name,
            self._block,
            frozenset(self._files | self._reserved(definition)),
            frozenset(self._pipelines | self._reserved(definition)),
            self._callees,
        )
        own.translation = found = translate(
            definition, starts.on_its_own(definition, first), own.name, setting
        )
        if not found.document:
            return
        own.notes = [*definition.notes, *found.notes, *own.notes]
        own.own_files = self._files_of(own, found)
        self._files |= {each["name"] for each in found.inner_documents}
        self._pipelines |= found.pipelines.keys()
        own.is_scheduled = bool(triggers)
        if first and first.schedule.windows:
            own.windows[key(first.trigger.name)] = own.name, first.schedule.windows
        if is_called:
            called = translate(definition, starts.as_called(definition), called_name, setting)
            own.called_files, callee = self._files_of(own, called), called.as_callee()
            for trigger in others:
                own.own_files |= own.called_files | self._file_of_trigger(own, trigger, callee)
            check_yaml(own.called_files | own.own_files)
            self._callees[definition] = callee
        else:
            check_yaml(own.own_files)

    def _carried(self, own: Import) -> Iterator[starts.Carried]:
        is_first = True
        others = (self.imports[each] for each in self._awaited(own.definition))
        scheduled = {name: found for other in others for name, found in other.windows.items()}
        for trigger in own.definition.triggers:
            try:
                if not is_first and own.definition.properties.get("concurrency"):
                    raise Obstacle("two schedules cannot share the pipeline's concurrency")
                found = starts.carried(own.definition, trigger, scheduled, self._watch_folders)
            except (Obstacle, *WRONG_SHAPE) as why:
                own.notes.append(f"The trigger {trigger.name} is not carried over: {why}.")
                if trigger.properties.get("runtimeState") != "Stopped":
                    own.lost_triggers.append(f"its trigger {trigger.name} is not carried over: {why}")
                continue
            is_first = False
            yield found

    def _file_of_trigger(self, own: Import, trigger: starts.Carried, callee: Callee) -> dict[str, str]:
        keys, values, origin = starts.from_a_file_of_its_own(own.definition, trigger)
        name = self._new_file(own.definition, f"{own.name}-{trigger.trigger.name}")
        schedule = trigger.schedule
        waits = {unused(f"wait-{n}", [own.name], "-"): each for n, each in enumerate(schedule.waits, 1)}
        task = {
            "name": own.name,
            **({"depends_on": list(waits)} if waits else {}),
            **schedule.task,
            **pipeline_task(callee, values, origin),
        }
        document = {
            "name": name,
            "description": description_of_file(own.definition.name),
            **keys,
            "tasks": [*({"name": each, "wait": wait} for each, wait in waits.items()), task],
        }
        role = "schedule" if "schedule" in keys else "file trigger"
        own.notes.append(f"The trigger {trigger.trigger.name} is the {role} of {name}.yaml.")
        own.notes += (f"For {name}.yaml, {note}" for note in schedule.notes)
        if schedule.windows:
            own.windows[key(trigger.trigger.name)] = name, schedule.windows
        return _yaml_file(own, document, own.notes)

    def _files_of(self, own: Import, found: Translation) -> dict[str, str]:
        stays = [
            f"The loop {name} stays in the factory: {why.message}" for name, why in found.loops.items() if why
        ]
        files = _yaml_file(own, found.document, [*stays, *own.notes])
        for document in found.inner_documents:
            files |= _yaml_file(own, document, [])
        for name in (name for name, obstacle in found.calls.items() if not obstacle):
            files |= self.imports[own.definition.callees[key(name)]].called_files
        for pipeline in found.pipelines.values():
            files |= factory_files(own.definition.kind, pipeline)
        return files

    def _new_file(self, definition: Definition, text: str) -> str:
        self._files.add(name := slug(text, self._files | self._reserved(definition)))
        return name

    def _reserved(self, definition: Definition) -> set[str]:
        return {name for name, original in self._earlier.items() if original != key(definition.name)}


def _judge(own: Import, imports: Mapping[Definition, Import]) -> None:
    """Find what starts the pipeline here. The pipelines that call it have been judged."""
    definition, here, there = own.definition, list[str](), list[Obstacle]()
    if not own.own_files:
        return
    for caller in imports.values():
        if definition not in caller.definition.callees.values():
            continue
        calls = {key(name): (name, obstacle) for name, obstacle in caller.translation.calls.items()}
        for call in (name for name, callee in caller.definition.callees.items() if callee is definition):
            name, why = calls.get(call, (call, Obstacle("the pipelines call each other.", "Use a loop.")))
            if why:
                what = f"{caller.definition.name} still calls the original, by {name!r}: {why.message}"
                there.append(Obstacle(what, why.remedy))
            elif caller.idle:
                what = f"{caller.definition.name} calls it, and nothing starts that pipeline here."
                there.append(Obstacle(what, caller.idle.remedy))
            else:
                here.append(name)
    remaining = [*there, *(Obstacle(f"{why}.", "Start it in another way.") for why in own.lost_triggers)]
    if remaining and not (here or own.is_scheduled):
        by_hand = f" {own.name}.yaml runs it by hand." if own.translation.bodies else ""
        own.idle = Obstacle(
            f"nothing is gained yet, because {remaining[0].message}", remaining[0].remedy + by_hand
        )
    else:
        own.notes += [each.message for each in there]
    own.is_only_called = bool(here) and not definition.triggers
    if own.is_scheduled:
        own.notes += filter(None, (_shared_trigger(each, definition) for each in definition.triggers))


def _shared_trigger(trigger: Trigger, definition: Definition) -> str | None:
    if others := [name for name in trigger.pipelines if key(name) != key(definition.name)]:
        return f"The trigger {trigger.name} also starts {', '.join(others)}. Take only this pipeline off it."
    return None


def _yaml_file(own: Import, document: Json, comments: Sequence[str]) -> dict[str, str]:
    made_by = f"Made by `slotwise import adf` from {own.definition.file}."
    return {f"{document['name']}.yaml": yaml_text(document, [made_by, *comments])}


def _loops(definition: Definition) -> list[str]:
    return [
        each["name"] for each in with_inner(definition.properties["activities"]) if each["type"] == "ForEach"
    ]

"""Writing an import's files: the same bytes each time, and never over a file that someone has edited."""

import hashlib
import io
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import atomic_write
from slotwise.common.text import printable
from slotwise.importers.adf.definition import Definition, Obstacle, with_inner
from slotwise.importers.adf.sources import WRONG_SHAPE
from slotwise.importers.adf.translate import Translation, translate
from slotwise.pipelines.language.problems import BadFiles
from slotwise.pipelines.language.sources import load

# It holds the digest of each file as an import last wrote it.
RECORD = ".slotwise-import.json"


def translated(definition: Definition, name: str, block: str) -> tuple[Translation, dict[str, str]]:
    """The translation, and each of its files' texts by its path in the output folder."""
    try:
        translation = translate(definition, name, block)
        return translation, _files_of(definition, translation) if translation.bodies else {}
    except Obstacle as error:
        obstacle = error
    except WRONG_SHAPE as error:
        what = f"its pipeline is not as Data Factory writes one ({type(error).__name__}: {str(error)[:80]})."
        obstacle = Obstacle(what, "Export it again.")
    loops = (
        each["name"] for each in with_inner(definition.properties["activities"]) if each["type"] == "ForEach"
    )
    return Translation(dict.fromkeys(loops, obstacle)), {}


def _files_of(definition: Definition, translation: Translation) -> dict[str, str]:
    """Raises Obstacle unless the YAML passes `pipeline check`."""
    stays = [
        f"The loop {name} stays in the factory: {why.message}"
        for name, why in translation.loops.items()
        if why
    ]
    comments = [f"Made by `slotwise import adf` from {definition.file}.", *stays, *translation.notes]
    writer, text = YAML(), io.StringIO()
    writer.width = 2**20
    writer.indent(sequence=4, offset=2)
    writer.dump(_quoted(translation.document), text)
    yaml = "".join(f"# {' '.join(printable(line).split())}\n" for line in comments) + text.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "platform.yaml").touch()
        (file := Path(folder, "imported.yaml")).write_text(yaml, "utf-8")
        try:
            load([file])
        except BadFiles as error:
            first = error.problems[0]
            raise Obstacle(f"its slotwise pipeline would not be valid: {first.what}.", first.remedy) from None
    pipelines = {
        f"factory/{name}.json": json.dumps(pipeline, indent="\t", ensure_ascii=False) + "\n"
        for name, pipeline in sorted(translation.pipelines.items())
    }
    return {f"{translation.document['name']}.yaml": yaml, **pipelines}


def write(folder: Path, files: Mapping[str, str], force: bool) -> Iterator[Path]:
    """Yields each file that was left as it is, because it is not what an import wrote."""
    record: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((folder / RECORD).read_bytes()))
    try:
        for name, text in files.items():
            path, data = folder / name, text.encode(errors="backslashreplace")
            there = _digest(path.read_bytes()) if path.exists() else None
            if there not in (None, _digest(data), record.get(name)) and not force:
                yield path
                continue
            record[name] = _digest(data)
            if there != record[name]:
                with atomic_write(path) as temporary:
                    temporary.write_bytes(data)
        if files:
            (folder / RECORD).write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    except OSError as error:
        raise SlotwiseError(
            f"{error.filename}: {error.strerror}.", "Name another folder with --output."
        ) from None


def _digest(data: bytes) -> str:
    """Git may have changed the line ends, which is no edit."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _quoted(value: Any) -> Any:
    """A copy in which all text but plain words is in quotes, so that none is taken for a number or for null."""
    if isinstance(value, dict):
        return {_quoted(name): _quoted(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    is_plain = isinstance(value, str) and re.fullmatch(
        r"(?!null$)[a-z][\w./ -]*\w|\$\{\{ [^:#\\]+ \}\}", value, re.I | re.A
    )
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not is_plain else value

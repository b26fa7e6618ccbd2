"""Writing an import's files: the same bytes each time, and never over a file that someone has edited."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import atomic_write
from slotwise.importers.adf.names import original_of
from slotwise.importers.adf.sources import FABRIC_FOLDER, WRONG_SHAPE, read_json

# It holds the digest of each file as an import last wrote it.
RECORD = ".slotwise-import.json"


def earlier_names(folder: Path) -> dict[str, str]:
    """For the name of each YAML file and pipeline that imports have written, the pipeline that it was made from."""
    found = {}
    for path in map(PurePosixPath, _record(folder)):
        with suppress(OSError, SlotwiseError, YAMLError, *WRONG_SHAPE):
            if path.suffix == ".yaml":
                name, content = path.stem, YAML(typ="base").load(folder / path)
            else:
                name = path.parent.stem if path.parent.suffix == FABRIC_FOLDER else path.stem
                content = read_json(folder / path)["properties"]
            if original := original_of(content["description"]):
                found[name] = original
    return found


def write(folder: Path, files: Mapping[str, str], force: bool) -> list[Path]:
    """Returns the edited files that were left as they are, since the import has nothing new for them."""
    record = _record(folder)
    contents = {name: text.encode(errors="backslashreplace") for name, text in files.items()}
    new = {name: _digest(data) for name, data in contents.items()}
    try:
        there = {name: _digest((folder / name).read_bytes()) for name in files if (folder / name).exists()}
        edited = [] if force else [name for name in there if there[name] not in (new[name], record.get(name))]
        # An import's files hand values to each other by position, so an old one beside new ones could get wrong values.
        if stale := [str(folder / name) for name in edited if new[name] != record.get(name)]:
            raise SlotwiseError(
                f"Nothing was written, because the import would change edited files: {', '.join(stale)}.",
                "Keep a copy of your edits, import with --force, and make them again.",
            )
        for name in files.keys() - edited:
            if there.get(name) != new[name]:
                with atomic_write(folder / name) as temporary:
                    temporary.write_bytes(contents[name])
        if files:
            (folder / RECORD).write_text(json.dumps(record | new, indent=1, sort_keys=True) + "\n")
    except OSError as error:
        raise SlotwiseError(
            f"{error.filename}: {error.strerror}.", "Name another folder with --output."
        ) from None
    return [folder / name for name in edited]


def _record(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / RECORD).read_bytes()))
    return {}


def _digest(data: bytes) -> str:
    """Git may have changed the line ends, which is no edit."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()

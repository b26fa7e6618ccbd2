"""The texts of an import's files: slotwise's YAML, and pipelines in the form that each service keeps in git."""

import io
import json
import re
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from slotwise.common.text import printable
from slotwise.importers.adf.definition import Json, Obstacle
from slotwise.importers.adf.sources import FABRIC_FILE, FABRIC_FOLDER, FABRIC_PLATFORM
from slotwise.pipelines.language.problems import BadFiles
from slotwise.pipelines.language.sources import load

_FABRIC_SCHEMA = (
    "https://developer.microsoft.com/json-schemas/fabric/gitIntegration/platformProperties/2.0.0/schema.json"
)


def yaml_text(document: Json, comments: Sequence[str]) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 2**20
    writer.indent(sequence=4, offset=2)
    writer.dump(_quoted(document), text)
    return "".join(f"# {' '.join(printable(line).split())}\n" for line in comments) + text.getvalue()


def check_yaml(files: Mapping[str, str]) -> None:
    """Raises Obstacle unless the YAML among the files passes `pipeline check`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "platform.yaml").touch()
        paths = [Path(folder, name) for name in files if name.endswith(".yaml")]
        for path in paths:
            path.write_text(files[path.name], "utf-8")
        try:
            load(paths)
        except BadFiles as error:
            first = error.problems[0]
            raise Obstacle(f"its slotwise pipeline would not be valid: {first.what}.", first.remedy) from None


def factory_files(kind: str, pipeline: Json) -> dict[str, str]:
    """The pipeline's files, by their paths in the output folder."""
    name = pipeline["name"]
    contents = {f"{name}.json": pipeline}
    if kind == "synapse":
        contents = {f"{name}.json": {**pipeline, "type": "Microsoft.Synapse/workspaces/pipelines"}}
    elif kind == "fabric":
        platform = {
            "$schema": _FABRIC_SCHEMA,
            "metadata": {"type": "DataPipeline", "displayName": name},
            "config": {
                "version": "2.0",
                "logicalId": str(uuid.uuid5(uuid.NAMESPACE_OID, f"slotwise {name}")),
            },
        }
        contents = {
            f"{name}{FABRIC_FOLDER}/{FABRIC_FILE}": {"properties": pipeline["properties"]},
            f"{name}{FABRIC_FOLDER}/{FABRIC_PLATFORM}": platform,
        }
    return {
        f"factory/{path}": json.dumps(content, indent="\t", ensure_ascii=False) + "\n"
        for path, content in contents.items()
    }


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

"""A deployment carries its own module and files, so a worker needs no clone and no storage.

Deployments name `unpack` as their pull step, so its name and arguments never change.
"""

import base64
import io
import os
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefect.client.schemas.responses import DeploymentResponse

STEP = "slotwise.pipelines.bundle.unpack"


def pull_step(deployment: "DeploymentResponse") -> dict[str, str] | None:
    """The arguments of `unpack`, for a deployment that was made from YAML."""
    return next((step[STEP] for step in deployment.pull_steps or [] if STEP in step), None)


def pack(files: Mapping[str, bytes]) -> str:
    """A zip file in base64, in which Prefect finds no {{ placeholder }} to fill."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return base64.b64encode(data.getvalue()).decode()


def unpack(folder: str, archive: str, project: str, source: str, from_yaml: str = "") -> dict[str, str]:
    """Write the files into `folder`.

    The other arguments are notes for the next deploy: `project` and `source` say which YAML the files came from,
    and `from_yaml` which of the deployment's tags and limits it set.
    """
    target = Path(folder).absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))).extractall(draft := Path(scratch, "files"))
        # Runs may share a working folder. The name is the content's digest, so whichever came first is right.
        with suppress(OSError):
            draft.rename(target)
    return {"directory": os.fspath(Path.cwd())}

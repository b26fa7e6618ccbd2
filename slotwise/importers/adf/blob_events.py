"""A storage-event trigger as a file trigger, whose run calls the pipeline once for each blob."""

import re

from slotwise.importers.adf.definition import Json, Obstacle
from slotwise.importers.adf.literals import expression, literal
from slotwise.importers.adf.names import slug
from slotwise.importers.adf.triggers import TICK, Schedule

_PATH = re.compile(r"/([a-z0-9-]+)/(?:blobs/(.*))?")


def file_trigger(own: Json, watch_folders: bool) -> Schedule:
    """`watch_folders` accepts that subfolders are not seen, and that an empty blob starts a run."""
    if own.get("events") != ["Microsoft.Storage.BlobCreated"]:
        raise Obstacle("a file trigger sees only blobs that are created")
    container, path = _place(own.get("blobPathBeginsWith") or "", own.get("blobPathEndsWith") or "")
    differences = ["does not see blobs in subfolders"] if "*" in path else []
    if own.get("ignoreEmptyBlobs") is not False:
        differences.append("also starts for an empty blob")
    difference = f"unlike the original, a file trigger {' and '.join(differences)}"
    if differences and not watch_folders:
        raise Obstacle(f"{difference}. If no such blob arrives, import with --watch-folders")
    account = own["scope"].rstrip("/").rpartition("/")[2]
    block = f"azure-blob-storage-container/{slug(f'{account}-{container}')}"
    notes = [
        f"save the block {block} for the container {container} of {account}, with no base folder.",
        "it is not paused, and the blobs that are there already start a run. "
        "Stop the original and move those blobs away before you deploy.",
        *([f"{difference}."] if differences else []),
    ]
    values = {
        "outputs.body.filename": "(item.split('/') | last)",
        "outputs.body.folderpath": literal(f"{container}/{path}".rpartition("/")[0]),
        "starttime": TICK,
    }
    task = {"for_each": expression("run.files")}
    return Schedule({"trigger": {"file": f"{block}/{path}"}}, values, task, notes)


def _place(begins: str, ends: str) -> tuple[str, str]:
    """The container, and the pattern of the blobs in it."""
    if re.search(r"[*?\[{]|//", begins + " " + ends):
        raise Obstacle("its path holds a wildcard's character or an empty folder name")
    if (whole := _PATH.fullmatch(ends)) and whole[2] and ends.startswith(begins):
        return whole[1], whole[2]
    if not (start := _PATH.fullmatch(begins)) or "/" in ends:
        raise Obstacle("a file trigger watches one folder of one container, and its paths name none")
    path = start[2] or ""
    # The factory lets both match the same letters of a name, which a pattern with * between them does not.
    if any(path.endswith(ends[:length]) for length in range(1, len(ends) + 1)):
        raise Obstacle("the beginning and the end of its path overlap, so no pattern has the same blobs")
    return start[1], f"{path}*{ends}"

"""Places that hold files: a folder, S3 and Azure Blob Storage. A cloud's SDK is imported on first use."""

from pathlib import Path

from slotwise.common.errors import UsageError
from slotwise.compat.worker_folder import output_path
from slotwise.storage.base import FileStat, FileStore
from slotwise.storage.folder import Folder

# A file counts as finished once it has stayed the same for this long.
UNCHANGED_SECONDS = 10.0
# One that seems old is still looked at twice, this far apart, because the store's clock may be behind ours.
SECONDS_BETWEEN_LOOKS = 1.0

_OTHER_BLOCKS = (
    "aws-credentials",
    "azure-blob-storage-credentials",
    "gcs-bucket",
    "remote-file-system",
    "smb",
    "snowflake-connector",
)


class Files:
    """Those at a path, or at TYPE/NAME/PATH in a storage block. The last part may hold wildcards."""

    def __init__(self, place: str) -> None:
        self._store: FileStore
        if block := storage_block(place):
            self._store, self._pattern = block
            self._prefix = place.removesuffix(self._pattern)
        else:
            path = Path(place).expanduser() if place.startswith("~") else output_path(place)
            self._store, self._pattern, self._prefix = Folder(Path.cwd()), str(path), ""
        self.place = self._prefix + self._pattern

    def find(self) -> dict[str, FileStat]:
        """By their whole paths."""
        return {self._prefix + name: each for name, each in self._store.find(self._pattern).items()}


def storage_block(place: str) -> tuple[FileStore, str] | None:
    """The store and the path inside it for `TYPE/NAME[/PATH]`, or None where `place` is a plain path."""
    slug, _, rest = place.partition("/")
    name, _, path = rest.partition("/")
    if slug == "s3-bucket":
        from slotwise.storage.s3 import S3

        return S3(name), path
    if slug == "azure-blob-storage-container":
        from slotwise.storage.azure_blob import AzureBlob

        return AzureBlob(name), path
    if slug == "local-file-system":
        return Folder.of_block(name), path
    if slug in _OTHER_BLOCKS or "://" in place:
        raise UsageError(
            f"slotwise cannot keep files in {slug}{'//' if '://' in place else '/'}...",
            "Name a folder, or a saved block as s3-bucket/NAME or azure-blob-storage-container/NAME.",
        )
    return None

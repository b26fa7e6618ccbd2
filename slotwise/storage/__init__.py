"""Places that hold files: a folder, S3 and Azure Blob Storage. A cloud's SDK is imported on first use."""

from slotwise.common.errors import UsageError
from slotwise.storage.base import FileStore
from slotwise.storage.folder import Folder

_OTHER_BLOCKS = (
    "aws-credentials",
    "azure-blob-storage-credentials",
    "gcs-bucket",
    "remote-file-system",
    "smb",
    "snowflake-connector",
)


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

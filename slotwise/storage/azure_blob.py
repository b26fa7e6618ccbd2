"""The folder of a prefect-azure `AzureBlobStorageContainer` block. The SDK retries what is transient."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from azure.core.exceptions import AzureError
from azure.storage.blob import BlobPrefix, ContainerClient
from prefect_azure import AzureBlobStorageContainer

from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block
from slotwise.services.azure.sign_in import credential
from slotwise.storage.base import FileStat, Listing, MissingFile, check_size, joined, matches, missing

# The SDK's own back-off starts at 15 s, so a mistyped account would take over a minute to report.
_RETRIES: dict[str, Any] = {"initial_backoff": 1, "increment_base": 2, "random_jitter_range": 1}


class AzureBlob:
    def __init__(self, block_name: str) -> None:
        block = load_block(AzureBlobStorageContainer, block_name)
        self._block_name = block_name
        self._remedy = (
            f"Check the container and the credentials in the block azure-blob-storage-container/{block_name}."
        )
        self._folder = block.base_folder or ""
        try:
            self._client = _client(block)
        except ValueError:
            raise SlotwiseError("The Azure storage credentials are malformed.", self._remedy) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker loads the block itself, so that no secret passes through the scheduler."""
        return AzureBlob, (self._block_name,)

    def where(self, name: str) -> str:
        url = urlsplit(self._client.url)  # Its query can be a shared access signature.
        return f"azure://{url.netloc}{url.path}/{self._key(name)}"

    def read(self, name: str) -> bytes:
        with self._errors(name):
            download = self._client.download_blob(self._key(name))
            check_size(download.size, self.where(name))
            return download.readall()

    def list(self, folder: str) -> Listing:
        prefix = f"{self._key(folder)}/".lstrip("/")
        listing = Listing([], [])
        with self._errors(folder):
            for item in self._client.walk_blobs(name_starts_with=prefix or None):
                names = listing.folders if isinstance(item, BlobPrefix) else listing.files
                names.append(item.name.removeprefix(prefix).rstrip("/"))
        return listing

    def find(self, pattern: str) -> dict[str, FileStat]:
        folder, slash, wanted = pattern.rpartition("/")
        prefix, found = f"{self._key(folder)}/".lstrip("/"), {}
        with self._errors(folder):
            for item in self._client.walk_blobs(name_starts_with=prefix or None):
                if not isinstance(item, BlobPrefix) and matches(
                    name := item.name.removeprefix(prefix), wanted
                ):
                    written = item.last_modified.timestamp()
                    found[f"{folder}{slash}{name}"] = FileStat(item.size, written, written)
        return found

    def write(self, name: str, data: bytes) -> None:
        with self._errors(name):
            self._client.upload_blob(self._key(name), data, overwrite=True)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(MissingFile), self._errors(name):
                self._client.delete_blob(self._key(name))

    def _key(self, name: str) -> str:
        return joined(self._folder, name)

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except AzureError as error:
            # The SDK's messages can quote a signed URL.
            code = getattr(error, "error_code", None)
            if code == "BlobNotFound":
                raise missing(self.where(name)) from None
            cause = f"Azure answered {getattr(code, 'value', code)}" if code else type(error).__name__
            raise SlotwiseError(f"{self.where(name)}: {cause}", self._remedy) from None


def _client(block: AzureBlobStorageContainer) -> ContainerClient:
    """The block's own clients are asynchronous, and would need an event loop and a connection per file."""
    login, container = block.credentials, block.container_name
    if login.connection_string:
        secret = login.connection_string.get_secret_value()
        return ContainerClient.from_connection_string(secret, container, **_RETRIES)
    identity = credential(login.tenant_id, login.client_id, login.client_secret)
    return ContainerClient(str(login.account_url), container, identity, **_RETRIES)

"""The folder of a prefect-aws `S3Bucket` block. botocore retries what is transient."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)
from prefect_aws import S3Bucket
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block
from slotwise.storage.aws import aws_client, kind_of
from slotwise.storage.base import FileStat, Listing, check_size, joined, matches, missing

_KEYS_PER_DELETE = 1000
_BROKEN_BODY = (IncompleteReadError, ReadTimeoutError, ResponseStreamingError)


class S3:
    def __init__(self, block_name: str) -> None:
        block = load_block(S3Bucket, block_name)
        self._block_name = block_name
        self._bucket = block.bucket_name
        self._folder = block.bucket_folder
        with self._errors(""):
            self._client = aws_client(block.credentials, "s3")

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker loads the block itself, so that no secret passes through the scheduler."""
        return S3, (self._block_name,)

    def where(self, name: str) -> str:
        return f"s3://{self._bucket}/{self._key(name)}"

    def read(self, name: str) -> bytes:
        # botocore's retries end when the body begins.
        retrying = Retrying(
            retry=retry_if_exception_type(_BROKEN_BODY), stop=stop_after_attempt(3), reraise=True
        )
        with self._errors(name):
            return retrying(self._download, name)

    def list(self, folder: str) -> Listing:
        prefix = f"{self._key(folder)}/".lstrip("/")
        listing = Listing([], [])
        with self._errors(folder):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                listing.files.extend(item["Key"].removeprefix(prefix) for item in page.get("Contents", []))
                listing.folders.extend(
                    item["Prefix"].removeprefix(prefix).rstrip("/") for item in page.get("CommonPrefixes", [])
                )
        return listing

    def find(self, pattern: str) -> dict[str, FileStat]:
        folder, slash, wanted = pattern.rpartition("/")
        prefix, found = f"{self._key(folder)}/".lstrip("/"), {}
        with self._errors(folder):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                for item in page.get("Contents", []):
                    if matches(name := item["Key"].removeprefix(prefix), wanted):
                        written = item["LastModified"].timestamp()
                        found[f"{folder}{slash}{name}"] = FileStat(item["Size"], written, written)
        return found

    def write(self, name: str, data: bytes) -> None:
        with self._errors(name):
            self._client.put_object(Bucket=self._bucket, Key=self._key(name), Body=data)

    def delete(self, names: Iterable[str]) -> None:
        keys = [{"Key": self._key(name)} for name in names]
        for start in range(0, len(keys), _KEYS_PER_DELETE):
            with self._errors(""):
                chosen = {"Objects": keys[start : start + _KEYS_PER_DELETE], "Quiet": True}
                reply = self._client.delete_objects(Bucket=self._bucket, Delete=chosen)
            # The call succeeds even where it was denied every key.
            if refused := reply.get("Errors"):
                raise self._failure("", f"S3 answered {refused[0]['Code']} to deleting {refused[0]['Key']}")

    def _download(self, name: str) -> bytes:
        reply = self._client.get_object(Bucket=self._bucket, Key=self._key(name))
        with closing(reply["Body"]) as body:
            check_size(reply["ContentLength"], self.where(name))
            return bytes(body.read())

    def _key(self, name: str) -> str:
        return joined(self._folder, name)

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchKey":
                raise missing(self.where(name)) from None
            raise self._failure(name, f"S3 answered {code}") from None
        except BotoCoreError as error:
            raise self._failure(name, str(error), kind_of(error)) from None

    def _failure(self, name: str, cause: str, kind: type[SlotwiseError] = SlotwiseError) -> SlotwiseError:
        return kind(
            f"{self.where(name)}: {cause}",
            f"Check the bucket and the credentials in the block s3-bucket/{self._block_name}.",
        )

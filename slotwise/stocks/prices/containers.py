"""The kinds of file that hold prices: their suffixes, their compression and their size limit."""

import gzip
import io
import re
import zlib

from slotwise.common.files import BadFile
from slotwise.storage.base import MAX_BYTES

_SUFFIX = re.compile(r"(\.(csv|tsv|txt|xlsx|xlsm|xls|ods|parquet)(\.gz)?|\.gz)$", re.IGNORECASE)


def is_price_file(name: str) -> bool:
    """Whether a folder's file is input: it has a known suffix, and is neither hidden nor a lock file."""
    base = _base(name)
    return bool(_SUFFIX.search(base)) and not base.startswith((".", "~$"))


def stem(name: str) -> str:
    """The file's name without folders and known suffixes: `0700.HK` for `prices/0700.HK.csv.gz`."""
    return _SUFFIX.sub("", _base(name))


def decompress(data: bytes) -> bytes:
    """Decompress gzip, which is recognised by its content because a download's name may not show it."""
    check_size(len(data))
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise damaged("gzip", error) from None
        check_size(len(data))
    return data


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadFile(
            f"the file is larger than the limit of {MAX_BYTES >> 20} MiB, counted after decompression",
            "Split it into several files.",
        )


def damaged(kind: str, error: Exception) -> BadFile:
    return BadFile(f"the {kind} file is damaged or was cut short ({error})", "Download or save it again.")


def _base(name: str) -> str:
    return re.split(r"[/\\]", name)[-1]

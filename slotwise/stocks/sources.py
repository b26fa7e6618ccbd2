"""From `--source` and the named tickers to the files to read."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote, urlsplit

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.logs import logger
from slotwise.registry import is_secret_reference
from slotwise.secrets import secret_text
from slotwise.stocks.prices import is_price_file, stem
from slotwise.storage import storage_block
from slotwise.storage.base import FileStore, Readable, joined
from slotwise.storage.folder import Folder
from slotwise.storage.web import Web

SAMPLE = Path(__file__).parent / "sample"
_PLACEHOLDER = "{ticker}"


@dataclass(frozen=True)
class PriceFile:
    """`label` is the ticker of rows that name none. With `wanted`, only those tickers' rows are taken."""

    name: str
    label: str
    wanted: tuple[str, ...] = ()


@dataclass(frozen=True)
class PriceSource:
    store: Readable
    kind: Literal["file", "folder", "template"]
    files: Sequence[PriceFile]
    failures: Sequence[str] = ()

    def size(self, files: Sequence[PriceFile]) -> int:
        """The total size of local files. Remote files count as 0, because asking would cost a request each."""
        return sum(self.store.size(file.name) for file in files) if isinstance(self.store, Folder) else 0


def find_files(source: str | None, tickers: Sequence[str]) -> PriceSource:
    """With no source, find the made-up sample. A named ticker that has no file is listed in `failures`."""
    tickers = tuple(dict.fromkeys(tickers))
    if not all(ticker.strip() for ticker in tickers):
        raise UsageError("A ticker cannot be empty.")
    if source is None:
        return _sample(tickers)
    if not source.strip():
        raise UsageError("--source cannot be empty.", "Leave it out to run on the made-up sample.")
    if is_secret_reference(source) or (source.startswith("secret/") and not Path("secret").exists()):
        source = secret_text(source)
        if not _is_url(source):
            raise SlotwiseError("The secret in --source must hold an http or https URL.")
    if _is_url(source):
        return _from_web(source, tickers)
    if block := storage_block(source):
        return _from_store(*block, tickers, is_folder=not is_price_file(block[1]))
    path = Path(source).expanduser().absolute()
    if _PLACEHOLDER not in source and not path.exists():
        raise SlotwiseError(
            f"{source}: there is no such file or folder",
            "--source takes a file, a folder, a path or URL with {ticker} in it, or a storage block.",
        )
    return _from_store(Folder(Path(path.anchor)), path.as_posix().lstrip("/"), tickers, path.is_dir())


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _sample(tickers: tuple[str, ...]) -> PriceSource:
    found = _from_folder(Folder(SAMPLE), "", tickers)
    if found.failures:
        if path := next((ticker for ticker in tickers if os.path.exists(ticker)), None):  # noqa: PTH110
            raise UsageError(f"{path} is a path, and stands where tickers go.", "Put --source before it.")
        raise UsageError(
            "Without --source there is only the made-up sample, which has no real tickers.",
            "Add --source with a file, a folder or a URL.",
        )
    logger().info("There is no --source, so these are the sample's made-up prices.")
    return found


def _from_web(url: str, tickers: tuple[str, ...]) -> PriceSource:
    try:
        path = urlsplit(url).path
    except ValueError:
        raise UsageError("--source is not a valid URL.") from None
    if _PLACEHOLDER in url:
        return _from_template(Web(), url, tickers, {ticker: quote(ticker, safe="") for ticker in tickers})
    return _from_file(Web(), url, stem(unquote(path)), tickers)


def _from_store(store: FileStore, path: str, tickers: tuple[str, ...], is_folder: bool) -> PriceSource:
    if _PLACEHOLDER in path:
        return _from_template(store, path, tickers, {ticker: _in_path(ticker) for ticker in tickers})
    if is_folder:
        return _from_folder(store, path, tickers)
    return _from_file(store, path, stem(store.where(path)), tickers)


def _from_file(store: Readable, name: str, file_stem: str, tickers: tuple[str, ...]) -> PriceSource:
    if len(tickers) != 1 and not file_stem:
        raise UsageError(
            f"{store.where(name)} names no file.", "Name the ticker, or put {ticker} in --source."
        )
    return PriceSource(
        store, "file", [PriceFile(name, tickers[0] if len(tickers) == 1 else file_stem, tickers)]
    )


def _from_template(
    store: Readable, template: str, tickers: tuple[str, ...], fills: dict[str, str]
) -> PriceSource:
    if not tickers:
        raise UsageError("--source has {ticker} in it, but no ticker is named.", "Name them: AAPL CVX ...")
    for ticker in tickers:
        if not ticker.strip("."):
            raise UsageError(f"The ticker {ticker!r} would lead out of the folder of --source.")
    files = [
        PriceFile(template.replace(_PLACEHOLDER, fills[ticker]), ticker, (ticker,)) for ticker in tickers
    ]
    return PriceSource(store, "template", files)


def _from_folder(store: FileStore, folder: str, tickers: tuple[str, ...]) -> PriceSource:
    names = sorted(filter(is_price_file, store.list(folder).files))
    if not names:
        raise SlotwiseError(
            f"{store.where(folder)}: the folder holds no price file",
            "Price files end in .csv, .txt, .tsv, .gz, .xlsx or .parquet. Subfolders are not searched.",
        )
    if not tickers:
        paths = (joined(folder, name) for name in names)
        return PriceSource(store, "folder", [PriceFile(path, stem(store.where(path))) for path in paths])
    exact, any_case = defaultdict(list), defaultdict(list)
    for name in names:
        for key in {stem(name), stem(name).removesuffix("_data")}:
            exact[key].append(name)
            any_case[key.casefold()].append(name)
    files, failures = [], []
    for ticker in tickers:
        key = _in_path(ticker)
        matches = exact.get(key) or any_case.get(key.casefold(), [])
        files += [PriceFile(joined(folder, name), ticker, (ticker,)) for name in matches]
        if not matches:
            failures.append(
                f"{store.where(folder)}: there is no file for {ticker}, such as {key}.csv or {key}_data.csv\n"
                "  Check the ticker. If its rows are in a file of many tickers, give that file as --source."
            )
    return PriceSource(store, "folder", files, failures)


def _in_path(ticker: str) -> str:
    return re.sub(r"[/\\\0]", lambda match: quote(match[0], safe=""), ticker)

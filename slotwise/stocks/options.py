"""The options of a `stocks` task."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from slotwise import registry
from slotwise.engine.units import Work
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import beside, is_bundled, located
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind, given
from slotwise.pipelines.language.problems import Problem
from slotwise.service import Adapter
from slotwise.stocks.places import WAREHOUSES, is_warehouse


class Stocks(Kind):
    """Run the stock ETL."""

    tickers: v.Words | None = None
    source: v.Word | None = Field(default=None, description="Default: a made-up sample.")
    staging: v.Word | None = None
    warehouse: v.Word | None = None
    stage: v.Word | None = None
    table: v.Word | None = None
    months: (
        Annotated[
            v.Word,
            v.matching(r"all|[1-9]\d{0,5}|\$\{\{.*\}\}", "a number of months", "Write 1 or more, or all."),
        ]
        | None
    ) = None
    concurrency: Annotated[int, Field(ge=1, le=1000)] | None = None
    keep: Annotated[int, Field(ge=0)] | None = None
    dask: v.Word | None = None
    column: (
        Annotated[
            dict[Literal["date", "open", "volume", "ticker"], v.Word],
            BeforeValidator(v.pairs),
            v.schema("object", "array"),
        ]
        | None
    ) = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: v.Encoding | None = None
    timezone: v.Zone | None = None
    notify: v.Notify | None = None

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        if (place := task.literal(kind, "warehouse")) and not is_warehouse(place):
            what = f"the warehouse of {task.title} is neither a DuckDB file nor a Snowflake block"
            yield task.problem([kind, "warehouse"], what, WAREHOUSES)

    def shared(self) -> dict[str, Any]:
        return given({"notify": self.notify})

    def files_to_bundle(self, platform: object, folder: Path) -> list[Path]:
        return _price_files(folder, self.source) if self.source else []

    @classmethod
    def work(cls, filling: Filling) -> Work:
        source, folder = filling.task.options.get("source"), filling.call.folder
        place = {"source": located(folder, source)} if source and _price_files(folder, source) else {}
        own = list(map(filling.options_of, filling.items))

        def adapter() -> Adapter:
            from slotwise.engine.subflow_adapter import SubflowAdapter

            service = registry.find("stocks")
            return SubflowAdapter(
                filling.target,
                registry.load(service, service.flow),
                # The task's alert tells of a failure, once for all items.
                lambda values: {"encoding": filling.task.encoding, **values, **place, "notify": None},
            )

        return filling.work(
            None, [each.values for each in own], adapter=adapter, parameters=own, concurrency=4, poll=0.1
        )


def _price_files(folder: Path, source: str) -> list[Path]:
    """The files that `source` names beside the YAML file. There are none for a URL or a block."""
    if not is_bundled(source) or "${{" in source:
        return []
    pattern = glob.escape(source).replace("{ticker}", "*")
    found = [beside(folder, name) for name in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207
    inner = (each for path in found for each in (path.iterdir() if path.is_dir() else [path]))
    return sorted(file for file in inner if file.is_file() and not file.name.startswith("."))

"""This file's text is sent to an all-purpose cluster and runs there, in the Python of an execution context.

A context runs one command at a time and keeps its variables, so `outcomes` can later say how a key's statement ended.
It needs nothing but PySpark and pyarrow, and must suit Python 3.10.
"""

import base64
import datetime
import decimal
import itertools
import json
import tempfile
from typing import Any

import pyarrow as pa

READERS: dict[str, Any] = {
    "BOOLEAN": lambda text: text == "True",
    "INT": int,
    "BIGINT": int,
    "DOUBLE": float,
    "DECIMAL": decimal.Decimal,
    "DATE": datetime.date.fromisoformat,
    "TIMESTAMP": datetime.datetime.fromisoformat,
    "STRING": str,
    "VOID": lambda text: None,
}
# PySpark's own mapping to Arrow is private, and differs between runtimes. Any other type is sent as text.
ARROW = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "daytimeinterval": pa.duration("us"),
}


def serve(spark: Any, memory: dict[str, Any], message: str) -> str:
    request = json.loads(message)
    outcomes, files = memory.setdefault("outcomes", {}), memory.setdefault("files", {})
    key = request["key"]
    if "offset" in request:
        files[key].seek(request["offset"])
        return json.dumps({"data": base64.b64encode(files[key].read(request["size"])).decode()})
    if "text" in request and key not in outcomes:
        outcomes[key] = {"state": "interrupted"}
        outcomes[key] = execute(spark, request, memory)
    # Asking about a key that has not come also bars it, should it still be on its way.
    return json.dumps(outcomes.setdefault(key, {"state": "unsent"}))


def execute(spark: Any, request: dict[str, Any], memory: dict[str, Any]) -> dict[str, Any]:
    values = {each["name"]: READERS[each["type"].split("(")[0]](each["value"]) for each in request["values"]}
    frame, ran = None, False
    try:
        if not memory.get("placed"):
            # Older shared clusters refuse the methods of `spark.catalog`.
            for kind in ("catalog", "schema"):
                if request[kind]:
                    verb = "SET CATALOG" if kind == "catalog" else "USE SCHEMA"
                    spark.sql(f"{verb} `{request[kind].replace('`', '``')}`")
            memory["placed"] = True
        frame = spark.sql(request["text"], args=values) if values else spark.sql(request["text"])
        if request["lazy"] and frame.columns:
            # Reading the rows would compute one partition at a time, on one core of the cluster.
            frame.persist().count()
        ran = True
        if not (request["wants_result"] and frame.columns):
            return {"state": "succeeded", "columns": []}
        file = memory["files"][request["key"]] = tempfile.TemporaryFile()  # noqa: SIM115
        write(frame, file)
        return {"state": "succeeded", "columns": frame.columns, "bytes": file.tell()}
    except Exception as error:
        text = (str(error) or repr(error)).split("\nJVM stacktrace:")[0].split("\n\tat ")[0][:10_000]
        return {"state": "succeeded" if ran else "failed", "error": text}
    finally:
        if frame is not None and request["lazy"] and frame.columns:
            frame.unpersist()


def write(frame: Any, file: Any) -> None:
    if any(has_months(field.dataType) for field in frame.schema.fields):
        # PySpark gives such an interval as a bare number, or not at all.
        casts = [
            f"CAST(c{place} AS STRING)" if has_months(field.dataType) else f"c{place}"
            for place, field in enumerate(frame.schema.fields)
        ]
        frame = (
            frame.toDF(*(f"c{place}" for place in range(len(casts)))).selectExpr(*casts).toDF(*frame.columns)
        )
    kind, rows = arrow_type(frame.schema), iter(frame.toLocalIterator())
    schema = pa.schema(list(kind))
    with pa.ipc.new_stream(file, schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write_batch(pa.record_batch([pa.array([], field.type) for field in schema], schema=schema))
        while batch := list(itertools.islice(rows, 10_000)):
            columns = zip(zip(*batch, strict=True), schema.types, strict=True)
            arrays = [pa.array(list(map(converter(each), column)), each) for column, each in columns]
            stream.write_batch(pa.record_batch(arrays, schema=schema))


def has_months(kind: Any) -> bool:
    inner = [getattr(kind, name) for name in ("elementType", "keyType", "valueType") if hasattr(kind, name)]
    if kind.typeName() == "struct":
        inner = [field.dataType for field in kind.fields]
    return kind.typeName() in ("yearmonthinterval", "interval") or any(map(has_months, inner))


def arrow_type(kind: Any) -> Any:
    name = kind.typeName()
    if name == "decimal":
        return pa.decimal128(kind.precision, kind.scale)
    if name == "array":
        return pa.list_(arrow_type(kind.elementType))
    if name == "map":
        return pa.map_(arrow_type(kind.keyType), arrow_type(kind.valueType))
    if name == "struct":
        return pa.struct([(field.name, arrow_type(field.dataType)) for field in kind.fields])
    return ARROW.get(name, pa.string())


def converter(kind: Any) -> Any:
    """A function from PySpark's value to one that Arrow takes as that type."""
    # Databricks Runtime 13.3 and 14.3 have pyarrow 8, whose types have no method `field`.
    if pa.types.is_map(kind):
        parts = [converter(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))]
    elif pa.types.is_list(kind):
        parts = [converter(kind.value_type)]
    else:
        parts = [converter(field.type) for field in kind] if pa.types.is_struct(kind) else []

    def convert(value: Any) -> Any:
        if value is None:
            return None
        if not parts:
            # PySpark gives an instant as the driver's local time, with no zone.
            return value.astimezone() if zoned else str(value) if text else value
        if pa.types.is_struct(kind):
            return tuple(part(each) for part, each in zip(parts, value, strict=True))
        return list(map(parts[0], value.items() if isinstance(value, dict) else value))

    zoned, text = bool(getattr(kind, "tz", None)), pa.types.is_string(kind)
    return convert

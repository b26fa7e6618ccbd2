"""Tasks' outputs, kept beside the ledger so that a retry on any worker reads the same values."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop
from slotwise.state.ledger.records import Record
from slotwise.state.ledger.store import InputStore
from slotwise.values.codec import decode, encode

MOST_BYTES = 64 * 2**20
MOST_ROWS = 1_000_000
# A longer output gets inputs of its own, so that reading the ledger does not read it too.
MOST_BYTES_IN_A_RECORD = 2000
PART_CHARACTERS = 200_000


def too_large() -> SlotwiseError:
    return SlotwiseError(
        f"The output is larger than the limit of {MOST_ROWS:,} rows or {MOST_BYTES // 2**20} MiB of JSON.",
        "Write the data to a table or a file, and hand on its name.",
    )


def rows_in(output: object) -> int:
    """A query's result is still on disk here, so one that is far too long is refused before it is read."""
    return len(output) if isinstance(output, Sequence) and not isinstance(output, str) else 0


def encoded(value: Any) -> str:
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise SlotwiseError(f"The output cannot be handed on: {error}.") from None
    if len(text) > MOST_BYTES:
        raise too_large()
    return text


def store(flow_run_id: UUID, text: str, stop: Stop) -> Record:
    """Store an encoded output, and return what `load` needs to find it."""
    if len(text) <= MOST_BYTES_IN_A_RECORD:
        return {"json": text}
    packed = base64.b64encode(zlib.compress(text.encode(), 3)).decode()
    name, inputs = f"output-{hashlib.sha256(packed.encode()).hexdigest()[:32]}", InputStore(flow_run_id, stop)
    for number, start in enumerate(range(0, len(packed), PART_CHARACTERS)):
        # The name comes from the content, so a key that is taken holds this very part.
        inputs.put(f"{name}-{number:05}", json.dumps(packed[start : start + PART_CHARACTERS]))
    return {"inputs": name}


def load(flow_run_id: UUID, stored: Record, stop: Stop) -> Any:
    if "json" in stored:
        return decode(stored["json"])
    parts = InputStore(flow_run_id, stop).read(stored["inputs"])
    return decode(zlib.decompress(base64.b64decode("".join(json.loads(parts[key]) for key in sorted(parts)))))


def copy(source: UUID, target: UUID, stop: Stop) -> None:
    """Give a flow run the stored outputs of the one whose work it takes over."""
    for key, text in InputStore(source, stop).read("output-").items():
        InputStore(target, stop).put(key, text)

"""Calling a user's function in a child process, which a cancel or a timeout can end, as it could not end a thread."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.engine.in_process import InProcess
from slotwise.kinds.python.fork_server import ForkServer
from slotwise.kinds.python.source import argument_names
from slotwise.service import Parameters
from slotwise.services.containers.output import Output
from slotwise.services.containers.secrets import RunSecrets, from_a_block
from slotwise.state.ledger.outputs import MOST_BYTES, too_large
from slotwise.values import codec
from slotwise.values.references import BARE


class FunctionAdapter(InProcess):
    """With `takes_bare_item`, each item is a plain value, and is the function's first argument."""

    def __init__(
        self,
        target: str,
        file: Path,
        function: str,
        takes_bare_item: bool,
        env: Mapping[str, str],
        secrets: Mapping[str, str],
    ) -> None:
        super().__init__(target)
        self._file, self._function, self._takes_bare_item = file, function, takes_bare_item
        self.parameter_names = None if takes_bare_item else argument_names(file, function)
        self._server, self._secrets = ForkServer(env), RunSecrets(secrets, from_a_block)

    def check(self, concurrency: int) -> None:
        self._secrets.current()

    def close(self) -> None:
        super().close()
        self._server.close()

    def run(self, values: Parameters) -> Any:
        keywords = dict(values)
        call = {
            "file": str(self._file),
            "function": self._function,
            "arguments": [keywords.pop(BARE)] if self._takes_bare_item else [],
            "keywords": keywords,
            "wants_output": self.output_is_needed,
        }
        with tempfile.TemporaryDirectory(prefix="slotwise-") as name:
            folder, secrets = Path(name), self._secrets.current()
            output = Output("the function's own log", self._secrets.seen)
            (folder / "call").write_text(codec.encode(call), "utf-8")
            code = self._server.call(folder, secrets, output)
            if (folder / "error").exists():
                raise SlotwiseError(json.loads((folder / "error").read_text()))
            if code:
                how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
                raise SlotwiseError(output.after(f"The process of {self._function} {how}."))
            return _returned(folder)


def _returned(folder: Path) -> Any:
    if (file := folder / "output").exists():
        if file.stat().st_size > MOST_BYTES:
            raise too_large()
        return codec.decode(file.read_bytes())
    if (folder / "unfit").exists():
        raise SlotwiseError(
            f"The function succeeded, but what it returned cannot be handed on: {(folder / 'unfit').read_text()}.",
            "Return lists, mappings, text, numbers, dates or a DataFrame.",
        )
    return None

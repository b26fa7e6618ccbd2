"""Loading a saved block, and the one place that resolves a reference to a secret that a vault keeps.

A reference is `SCHEME://BLOCK/PATH`, with `#KEY` to pick from a secret that is a JSON object. Its value lives only in
this process's memory, and is masked from then on, as the secret fields of a loaded block are.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar, cast

from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from prefect.exceptions import ObjectNotFound
from pydantic import BaseModel, SecretStr, ValidationError

from slotwise import registry
from slotwise.common.errors import SlotwiseError
from slotwise.common.http import Rejected
from slotwise.common.masking import hide, hide_secret_fields
from slotwise.service import Busy, ReplyLost, Unreachable
from slotwise.values.codec import as_text

B = TypeVar("B", bound=Block)

# A request that was built this long before a rotation was noticed may still carry the old value.
ROTATION_SECONDS = 5.0

_refreshing = threading.Lock()


class MissingBlock(SlotwiseError):
    """No block of that type and name has been saved."""


def resolve(reference: str) -> str:
    hide(value := _read_secret(reference))
    return value


def _read_secret(reference: str) -> str:
    address, _, key = reference.partition("#")
    scheme, _, place = address.partition("://")
    service = registry.vaults()[scheme]
    value: str = registry.load(service, service.vaults[scheme])(*place.partition("/")[::2])
    if not key:
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(value), dict):
            if key not in fields:
                raise SlotwiseError(
                    f"The secret {address} has no key {key!r}.", f"It has: {', '.join(fields)}."
                )
            return as_text(fields[key])
    raise SlotwiseError(f"The secret {address} is not a JSON object, so it has no key {key!r}.")


def secret_text(name: str) -> str:
    """The value of a reference, or of the Secret block `secret/NAME`."""
    return resolve(name) if registry.is_secret_reference(name) else str(load_block(Secret, name).get())


def load_block(kind: type[B], name: str) -> B:
    """Load the saved block `name`, which may be written as `SLUG/NAME`, with the secrets that its fields refer to."""
    block = _read_block(kind, name)
    for model in _models(block):
        references = {
            field: value.get_secret_value()
            for field, value in vars(model).items()
            if isinstance(value, SecretStr) and registry.is_secret_reference(value.get_secret_value())
        }
        vars(model).update({field: _FromVault(reference) for field, reference in references.items()})
    if _from_vaults(block):
        # A block may have built a URL from its fields.
        block.block_initialization()
    hide_secret_fields(block)
    return block


def was_rotated(block: BaseModel, since: float) -> bool:
    """After a refused sign-in, read the block's secrets again. True if one is new since that monotonic time."""
    with _refreshing:
        secrets = _from_vaults(block)
        for secret in secrets:
            secret.refresh(since)
        is_new = any(secret.changed_at > since - ROTATION_SECONDS for secret in secrets)
        if is_new and isinstance(block, Block):
            block.block_initialization()
    return is_new


@contextmanager
def surviving_rotation(block: BaseModel, sign_in_anew: Callable[[], None]) -> Iterator[None]:
    """Turn a refusal that a rotated secret explains into an error after which the request is sent again."""
    began = time.monotonic()
    try:
        yield
    except SlotwiseError as error:
        is_refusal = type(error) is SlotwiseError or (
            isinstance(error, Rejected) and error.status in (401, 403)
        )
        if not (is_refusal and was_rotated(block, began)):
            raise
        sign_in_anew()
        raise Unreachable("The secret has been rotated, so slotwise signs in again.") from None


class _FromVault(SecretStr):
    def __init__(self, reference: str) -> None:
        super().__init__(resolve(reference))
        self._reference, self._read_at, self.changed_at = reference, time.monotonic(), float("-inf")

    def refresh(self, since: float) -> None:
        with suppress(Busy, ReplyLost):
            if self._read_at < since:
                value, self._read_at = resolve(self._reference), time.monotonic()
                if value != self._secret_value:
                    self._secret_value, self.changed_at = value, self._read_at


def _models(model: BaseModel) -> Iterator[BaseModel]:
    yield model
    for value in vars(model).values():
        yield from _models(value) if isinstance(value, BaseModel) else ()


def _from_vaults(block: BaseModel) -> list[_FromVault]:
    return [
        value for model in _models(block) for value in vars(model).values() if isinstance(value, _FromVault)
    ]


def _read_block(kind: type[B], name: str) -> B:
    slug = kind.get_block_type_slug()
    name = name.removeprefix(f"{slug}/")
    try:
        return cast(B, kind.load(name, _sync=True))  # type: ignore[call-arg]
    except (ValueError, RuntimeError) as error:
        if isinstance(error.__cause__, ObjectNotFound):
            raise MissingBlock(
                f"There is no block {slug}/{name} on this Prefect server.",
                "`prefect block ls` lists the saved blocks; the scripts in blocks/ save new ones.",
            ) from None
        invalid = error if isinstance(error, ValidationError) else error.__cause__
        if not isinstance(invalid, ValidationError):
            raise
        # Pydantic's own text quotes the input, secrets included.
        faults = [
            (".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in invalid.errors()
        ]
        causes = "; ".join(f"{field}: {cause}" if field else cause for field, cause in faults)
        raise SlotwiseError(f"The block {slug}/{name} is not valid: {causes}", "Save it again.") from None

"""What the scripts in blocks/ share. They read environment variables, so a secret is never an argument."""

import os
import re
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.text import printable

if TYPE_CHECKING:
    from prefect.blocks.core import Block


def optional(variable: str) -> str | None:
    """An environment variable's value. Empty counts as unset."""
    return os.environ.get(variable) or None


def required(variable: str) -> str:
    if value := optional(variable):
        return value
    raise UsageError(f"The environment variable {variable} is not set.", "Add --help to see them all.")


def azure_sign_in() -> dict[str, str | None]:
    """The fields that every Azure block has. Without a secret, Azure's default credential is used."""
    secret = optional("AZURE_CLIENT_SECRET")
    identity = required if secret else optional
    return {
        "tenant_id": identity("AZURE_TENANT_ID"),
        "client_id": identity("AZURE_CLIENT_ID"),
        "client_secret": secret,
        "authority": optional("AZURE_AUTHORITY_HOST"),
    }


def save_block(build: Callable[[], "Block"], description: str | None, name: str = "default") -> NoReturn:
    """Be a script's main: save `build()` under the name on the command line, and print its TYPE/NAME."""
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("name", nargs="?", default=name, help=f"the block's name (default: {name})")
    try:
        print(_save(build, parser.parse_args().name))
    except SlotwiseError as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    sys.exit(0)


def _save(build: Callable[[], "Block"], name: str) -> str:
    from pydantic import ValidationError

    from slotwise.cli.server import prefect_server

    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise UsageError(f"{name!r} cannot name a block.", "Use lower-case letters, digits and dashes.")
    try:
        block = build()
    except ValidationError as error:
        # Pydantic's own text quotes the input, secrets included.
        causes = "; ".join(" ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
        raise UsageError(f"The variables do not make a valid block: {causes}") from None
    with prefect_server():
        block.save(name, overwrite=True, _sync=True)  # type: ignore[call-arg]
    return f"{block.get_block_type_slug()}/{name}"

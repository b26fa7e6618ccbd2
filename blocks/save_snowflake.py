"""Save a snowflake-connector block, for --warehouse, from environment variables.

SNOWFLAKE_ACCOUNT, SNOWFLAKE_USER, SNOWFLAKE_DATABASE, SNOWFLAKE_WAREHOUSE
SNOWFLAKE_SCHEMA                  optional: PUBLIC by default
SNOWFLAKE_ROLE                    optional
SNOWFLAKE_PRIVATE_KEY_PATH        a PEM file, whose content is saved; or else:
SNOWFLAKE_PRIVATE_KEY             the PEM text; or else:
SNOWFLAKE_PASSWORD
SNOWFLAKE_PRIVATE_KEY_PASSPHRASE  optional: for an encrypted key
SNOWFLAKE_HOST, SNOWFLAKE_PORT, SNOWFLAKE_PROTOCOL   optional: a private endpoint
"""

from pathlib import Path
from typing import Any

from prefect.blocks.core import Block

from slotwise.cli.save_block import optional, required, save_block
from slotwise.common.errors import UsageError


def connector() -> Block:
    login: dict[str, Any] = {name: required(f"SNOWFLAKE_{name.upper()}") for name in ("account", "user")}
    place = {name: required(f"SNOWFLAKE_{name.upper()}") for name in ("database", "warehouse")}
    for name in ("role", "host", "port", "protocol"):
        if value := optional(f"SNOWFLAKE_{name.upper()}"):
            login[name] = value
    if key := private_key():
        login["private_key"] = key
        if passphrase := optional("SNOWFLAKE_PRIVATE_KEY_PASSPHRASE"):
            login["private_key_passphrase"] = passphrase
    else:
        login["password"] = required("SNOWFLAKE_PASSWORD")

    from prefect_snowflake import SnowflakeConnector, SnowflakeCredentials

    credentials = SnowflakeCredentials(**login)
    try:
        credentials.resolve_private_key()
    except Exception as error:
        raise UsageError(
            f"The private key cannot be read ({type(error).__name__}).",
            "It must be in PEM form, with SNOWFLAKE_PRIVATE_KEY_PASSPHRASE set only if it is encrypted.",
        ) from None
    schema = optional("SNOWFLAKE_SCHEMA") or "PUBLIC"
    block: Block = SnowflakeConnector.model_validate({"credentials": credentials, "schema": schema, **place})
    return block


def private_key() -> bytes:
    if not (path := optional("SNOWFLAKE_PRIVATE_KEY_PATH")):
        return (optional("SNOWFLAKE_PRIVATE_KEY") or "").encode()
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"SNOWFLAKE_PRIVATE_KEY_PATH cannot be read ({error.strerror}).") from None


if __name__ == "__main__":
    save_block(connector, __doc__)

"""Save a SQLAlchemy block from environment variables. It needs the extra `sqlalchemy`, and a driver.

DATABASE_URL        such as postgresql+psycopg2://USER:PASSWORD@HOST:5432/DATABASE
DATABASE_PASSWORD   optional: a password that the URL leaves out, with no need to escape it
"""

from prefect.blocks.core import Block
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from slotwise.cli.save_block import optional, required, save_block
from slotwise.common.errors import SlotwiseError, UsageError


def build() -> Block:
    try:
        from prefect_sqlalchemy import SqlAlchemyConnector
    except ModuleNotFoundError:
        raise SlotwiseError(
            "prefect-sqlalchemy is not installed.", "Install slotwise's extra `sqlalchemy`."
        ) from None
    try:
        url = make_url(required("DATABASE_URL").strip())
    except (ArgumentError, ValueError):
        raise UsageError("DATABASE_URL is not a SQLAlchemy URL.", "Add --help to see an example.") from None
    # Saved in parts, the password is a secret field; in a URL, the UI would show it.
    parts = {
        "driver": "postgresql" if url.drivername == "postgres" else url.drivername,
        "username": url.username,
        "password": optional("DATABASE_PASSWORD") or url.password,
        "host": url.host,
        "port": url.port,
        "database": url.database,
        "query": dict(url.query) or None,
    }
    block: Block = SqlAlchemyConnector.model_validate({"connection_info": parts})
    return block


if __name__ == "__main__":
    save_block(build, __doc__)

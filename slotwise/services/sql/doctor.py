"""What `slotwise doctor` asks of a database's block."""

from slotwise.services.sql.engines import connect


def check_connection(name: str) -> None:
    engine = connect(name)
    try:
        engine.check(1)
    finally:
        engine.close()

"""Which values --warehouse takes. This imports nothing, so that `slotwise pipeline check` stays quick."""

SNOWFLAKE = "snowflake-connector/"
WAREHOUSES = "Give a file that ends in .duckdb, or a saved block as snowflake-connector/NAME."


def is_warehouse(place: str) -> bool:
    is_file = place.lower().endswith((".duckdb", ".ddb", ".db")) and "://" not in place
    return is_file or place.startswith(SNOWFLAKE)

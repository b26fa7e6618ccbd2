"""Ledgers hold statements' digests, which are made from sqlglot's tokens. Run this before allowing another version."""

import pytest

from slotwise.common.digest import digest
from slotwise.services.sql.script import parse_script

SCRIPT = """
INSERT INTO s."T" SELECT a::int, 1.5e3, -.5, 0x1F, N'x', 'it''s' || $$y$$ FROM u WHERE b <> :b AND c->>'k' >= 2;
UPDATE t SET n = count(*) OVER (PARTITION BY a ORDER BY b), d = DATE '2026-01-31' + INTERVAL '1' DAY;
CREATE TABLE v (a DOUBLE PRECISION PRIMARY KEY, b CHARACTER VARYING(3));
CALL p(1, x => 2);
"""
STORED = {
    "duckdb": "4092b3ec115c1a4d",
    "postgres": "7531e4e58e2aea40",
    "snowflake": "7531e4e58e2aea40",
    "databricks": "94f8d5135a9a7484",
}


@pytest.mark.parametrize(("dialect", "stored"), STORED.items())
def test_a_statements_digest_never_changes(dialect, stored):
    assert digest([each.digest for each in parse_script(SCRIPT, "s.sql", dialect)]) == stored

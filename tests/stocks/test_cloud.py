from pathlib import Path

import pytest
from snowflake.connector.cursor import SnowflakeCursor

from slotwise.stocks.warehouses.snowflake_table import SnowflakeTable
from tests.stocks.helpers import (
    ODD_TICKERS,
    error_of,
    plain,
    prices,
    stored,
    succeeded,
    write_tickers,
)

ALL_ROWS = "SELECT ticker, date, open, volume FROM stock_data"


@pytest.fixture(params=["s3", "azurite"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def external_stage(s3, snowflake, unique):
    """The options for staging in a new bucket, given the URL that the stage points at."""
    snowflake.connect_to_s3(s3.endpoint)

    def options(url):
        warehouse = snowflake.save(unique)
        snowflake.query(unique, f"CREATE STAGE prices URL = '{url}'")
        return ["--staging", s3.save(unique, "landing"), "--warehouse", warehouse, "--stage", "@prices"]

    return options


def test_files_are_staged_in_the_blocks_folder_and_loaded_from_there(slotwise, cloud, unique):
    expected = write_tickers("in.csv", ODD_TICKERS)

    succeeded(slotwise("stocks", "--source", "in.csv", "--staging", cloud.save(unique, "landing/")))

    assert stored() == expected
    keys = [key.split("/") for key in cloud.keys(unique) if key.endswith(".csv")]
    assert len(keys) == len(ODD_TICKERS)
    assert ["landing", keys[0][1], "price_0700.HK.csv"] in keys
    assert {len(key) for key in keys} == {3}
    assert not Path("staging").exists()


def test_a_block_is_a_source_as_a_folder_a_file_or_a_template(slotwise, cloud, unique):
    block = cloud.save(unique, "in")
    for key in ("in/A.csv", "in/deep/B.csv", "in/deep/C.csv", "input/D.csv"):
        cloud.put(unique, key, prices("2024-01-15,5,7"))

    succeeded(slotwise("stocks", "--source", block))
    assert [row[0] for row in stored()] == ["A"]
    succeeded(slotwise("stocks", "--source", f"{block}/deep/B.csv"))
    error = error_of(slotwise("stocks", "C", "D", "--source", block + "/deep/{ticker}.csv"))

    assert [row[0] for row in stored()] == ["A", "B", "C"]
    assert "in/deep/D.csv: there is no such file" in error


def test_keep_deletes_only_what_slotwise_wrote_in_a_bucket(slotwise, cloud, unique):
    block = cloud.save(unique)
    succeeded(slotwise("stocks", "--staging", block))
    mine = f"{cloud.keys(unique)[0].partition('/')[0]}/price_MINE.csv"
    cloud.put(unique, mine, b"mine")

    succeeded(slotwise("stocks", "--staging", block, "--keep", 0))

    assert cloud.keys(unique) == [mine]


def test_a_bucket_that_does_not_exist_is_named_with_its_block(slotwise, cloud, unique):
    block = cloud.save(unique, create=False)

    error = error_of(slotwise("stocks", "--staging", block))

    assert block in error
    assert "NoSuchBucket" in error or "ContainerNotFound" in error


def test_snowflake_copies_from_an_external_stage(slotwise, snowflake, external_stage, unique):
    expected = write_tickers("in.csv", ODD_TICKERS)
    options = external_stage(f"s3://{unique}/landing/")

    for _ in range(2):
        succeeded(slotwise("stocks", "--source", "in.csv", *options))

    assert plain(snowflake.query(unique, ALL_ROWS)) == expected


def test_a_stages_path_may_hold_a_space(slotwise, snowflake, external_stage, unique):
    options = external_stage(f"s3://{unique}/landing/")
    options[1] += "/my prices"

    succeeded(slotwise("stocks", *options))

    assert len(snowflake.query(unique, ALL_ROWS)) == 36


def test_a_loads_session_begins_only_once_another_session_holds_the_lock(
    slotwise, snowflake, unique, monkeypatch
):
    events, connect, execute = [], SnowflakeTable._connect, SnowflakeCursor.execute
    monkeypatch.setattr(SnowflakeTable, "_connect", lambda self: events.append("login") or connect(self))
    monkeypatch.setattr(
        SnowflakeCursor,
        "execute",
        lambda self, sql, **more: events.append(sql.split()[0]) or execute(self, sql, **more),
    )

    succeeded(slotwise("stocks", "--warehouse", snowflake.save(unique)))

    assert events[:5] == ["login", "CREATE", "BEGIN", "UPDATE", "login"]
    assert events[-2:] == ["COMMIT", "ROLLBACK"]


def test_snowflake_copies_more_than_a_thousand_files(slotwise, snowflake, external_stage, unique):
    expected = write_tickers("in.csv", [f"T{number}" for number in range(1001)])

    succeeded(slotwise("stocks", "--source", "in.csv", *external_stage(f"s3://{unique}/landing/")))

    assert plain(snowflake.query(unique, ALL_ROWS)) == expected


def test_a_stage_that_points_elsewhere_fails_and_names_both_places(
    slotwise, snowflake, external_stage, unique
):
    error = error_of(slotwise("stocks", *external_stage(f"s3://{unique}/elsewhere/")))

    assert f"s3://{unique}/landing/" in error and f"s3://{unique}/elsewhere/" in error
    assert snowflake.query(unique, ALL_ROWS) == []


def test_a_stage_that_does_not_exist_gets_snowflakes_own_words(slotwise, s3, snowflake, unique):
    options = ["--staging", s3.save(unique), "--warehouse", snowflake.save(unique), "--stage", "absent"]

    assert "ABSENT' does not exist" in error_of(slotwise("stocks", *options))


def test_files_staged_in_azure_reach_snowflake_by_put(slotwise, azurite, snowflake, unique):
    succeeded(slotwise("stocks", "--staging", azurite.save(unique), "--warehouse", snowflake.save(unique)))

    assert len(snowflake.query(unique, ALL_ROWS)) == 36

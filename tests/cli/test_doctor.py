import json

from prefect.blocks.system import Secret
from prefect_sqlalchemy import SqlAlchemyConnector

from tests.support.adf import Factory
from tests.support.databricks_sql import SqlWorkspace
from tests.support.processes import free_port
from tests.support.s3 import s3_server


def test_each_block_gets_a_harmless_call_and_a_broken_one_its_remedy(slotwise, unique, monkeypatch):
    with Factory() as factory, SqlWorkspace() as workspace, s3_server() as s3:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", factory.env["REQUESTS_CA_BUNDLE"])
        factory.save_block(unique)
        factory.save_block(f"{unique}-bad", client_secret="a-wrong-secret")
        workspace.save_block(unique)
        workspace.save_sql_block(unique)
        Secret(value="x").save(unique)
        down = f"postgresql+psycopg2://me:a-wrong-secret@127.0.0.1:{free_port()}/db"
        SqlAlchemyConnector(connection_info=down).save(unique)
        expected = {
            f"data-factory/{unique}": "ok",
            f"data-factory/{unique}-bad": "FAILED",
            f"data-factory/{unique}-absent": "FAILED",
            f"databricks-credentials/{unique}": "ok",
            f"databricks-sql/{unique}": "ok",
            s3.save(unique): "ok",
            s3.save(f"{unique}-bad", create=False): "FAILED",
            f"sqlalchemy-connector/{unique}": "FAILED",
            f"secret/{unique}": "not checked",
        }

        result = slotwise("doctor", *expected, "--format", "json")

    findings = json.loads(result.stdout)
    assert {row["check"]: row["result"] for row in findings} == expected
    assert all(row["fix"] for row in findings if row["result"] == "FAILED")
    assert (result.returncode, factory.jobs, workspace.jobs) == (1, [], [])
    assert "a-wrong-secret" not in result.stdout + result.stderr

"""Secrets that stay in Azure Key Vault or AWS Secrets Manager."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ConnectionClosedError, ReadTimeoutError
from botocore.response import StreamingBody
from prefect.blocks.core import Block
from prefect_aws.secrets_manager import AwsSecret

from slotwise import SlotwiseError
from slotwise.secrets import resolve
from slotwise.service import Busy
from slotwise.storage import storage_block
from slotwise.storage.aws import aws_client
from slotwise.testing import HELD, active, meanwhile
from slotwise.vaults.aws_secrets.vault import read_secret
from tests.stocks.helpers import Site
from tests.support.adf import SECRET, Factory
from tests.support.git import commit
from tests.support.key_vault import Vault
from tests.support.pipelines import RECORDER, recorded, write
from tests.support.postgres import postgres
from tests.support.processes import wait_until
from tests.support.s3 import s3_server


@pytest.fixture
def vault(server, unique, monkeypatch):
    with Vault() as stand_in:
        stand_in.save_block(unique)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", stand_in.env["REQUESTS_CA_BUNDLE"])
        yield stand_in


def test_each_way_in_which_a_key_vault_secret_is_unusable_has_its_own_error(vault, unique, slotwise):
    vault.secrets = {"off": vault.refusal("SecretDisabled"), "theirs": vault.refusal("ForbiddenByRbac")}
    vault.secrets |= {"old": "hush", "early": "hush", "json": '{"user": "me"}'}
    vault.attributes = {"old": {"exp": 1_700_000_000}, "early": {"nbf": int(time.time()) + 3600}}
    causes = {
        "absent": "is missing",
        "off": "is disabled",
        "theirs": "is forbidden",
        "old": "expired on 2023-11-14",
    }
    causes |= {"early": "not valid before", "json#password": "has no key 'password'"}

    for name, cause in causes.items():
        with pytest.raises(SlotwiseError, match=cause):
            resolve(f"keyvault://{unique}/{name}")

    assert resolve(f"keyvault://{unique}/json#user") == "me"
    assert slotwise("doctor", f"key-vault/{unique}").returncode == 0


def test_an_aws_secret_is_read_by_its_block_or_its_name_and_says_when_it_is_missing_or_deleted(
    server, unique
):
    with s3_server() as aws:
        client = aws.credentials.get_secrets_manager_client()
        client.create_secret(Name="db", SecretString='{"password": "hush"}')
        client.create_secret(Name="team/binary", SecretBinary=b"bytes")
        AwsSecret(aws_credentials=aws.credentials, secret_name="db").save(unique)

        assert resolve(f"awssecret://{unique}#password") == "hush"
        assert resolve(f"awssecret://{unique}/team/binary") == "bytes"
        client.delete_secret(SecretId="db")
        for path, cause in {"": "is disabled", "/absent": "is missing"}.items():
            with pytest.raises(SlotwiseError, match=cause):
                resolve(f"awssecret://{unique}{path}")


def test_a_blocks_secret_is_not_stored_and_is_read_again_after_a_rotation(vault, unique, slotwise, caplog):
    vault.secrets["client"] = SECRET
    with Factory() as factory:
        factory.save_block(unique, client_secret=f"keyvault://{unique}/client")

        def rotate():
            [job] = wait_until(lambda: active(factory))
            vault.secrets["client"] = factory.secret = "rotated-secret"
            factory.tokens.clear()
            job.finish()

        with meanwhile(rotate):
            result = slotwise(
                "adf", "plain", "--factory", unique, "--param", f"seconds={HELD}", "--poll", 0.1
            )

    assert result.returncode == 0, result.stderr
    assert Block.load(f"data-factory/{unique}").client_secret.get_secret_value().startswith("keyvault://")
    assert "rotated-secret" not in caplog.text + result.stderr


def test_a_databases_password_a_tasks_secret_and_a_source_url(vault, unique, slotwise, tmp_path, caplog):
    from prefect_sqlalchemy import ConnectionComponents, SqlAlchemyConnector
    from sqlalchemy import make_url

    with postgres() as address, Site() as site:
        url = make_url(address)
        vault.secrets = {"db": url.password, "token": "hush-token", "url": f"{site.url}/A.csv?key=hush-key"}
        site.replies["/A.csv?key=hush-key"] = [b"date,open,volume\n2024-01-02,1.5,7\n"]
        place = {"host": url.host, "port": url.port, "database": url.database, "username": url.username}
        parts = ConnectionComponents(
            driver="postgresql+psycopg2", password=f"keyvault://{unique}/db", **place
        )
        SqlAlchemyConnector(connection_info=parts).save(unique)
        code = {"repository": commit(tmp_path / "code", {"run.py": RECORDER}), "main_file": "run.py"}
        code |= {
            "env": {"RECORD": str(tmp_path / "record")},
            "secrets": {"SAY": f"keyvault://{unique}/token"},
        }
        tasks = [
            {"name": "query", "sql": {"connection": f"sqlalchemy-connector/{unique}", "query": "SELECT 1"}},
            {"name": "code", "base": code},
            {"name": "load", "stocks": {"source": f"keyvault://{unique}/url"}},
        ]
        write("p.yaml", json.dumps({"name": unique, "tasks": tasks}))

        result = slotwise("pipeline", "run", "p.yaml")

    assert result.returncode == 0, result.stderr
    assert recorded(tmp_path / "record")[0]["env"]["SAY"] == "hush-token"
    assert "recorded ***" in caplog.text and "hush" not in caplog.text


def test_the_keys_of_an_assumed_role_are_renewed_before_they_expire(server, unique, monkeypatch):
    with s3_server() as aws:
        monkeypatch.setenv("AWS_ENDPOINT_URL", aws.endpoint)
        role = aws.credentials.model_copy(
            update={"assume_role_arn": "arn:aws:iam::123456789012:role/made-up"}
        )
        client, keys = aws_client(role, "s3"), []
        client.meta.events.register(
            "before-send", lambda request, **_: keys.append(request.headers["Authorization"].split(b"/")[0])
        )

        client.list_buckets()
        client.list_buckets()
        # botocore's keys hold their clock under this name.
        client._get_credentials()._time_fetcher = lambda: datetime.now(UTC) + timedelta(minutes=55)
        client.list_buckets()

    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("error", [ReadTimeoutError, ConnectionClosedError])
def test_a_reply_from_aws_that_breaks_off_is_transient(server, unique, monkeypatch, error):
    def break_off(*arguments):
        raise error(endpoint_url="made-up")

    with s3_server() as aws:
        AwsSecret(aws_credentials=aws.credentials, secret_name="db").save(unique)
        store, _ = storage_block(aws.save(unique))
        monkeypatch.setattr("botocore.client.BaseClient._make_api_call", break_off)

        for read in (lambda: read_secret(unique), lambda: store.list("")):
            with pytest.raises(Busy):
                read()


def test_a_download_from_s3_that_breaks_off_is_made_again(server, unique, monkeypatch):
    errors, read = [ReadTimeoutError(endpoint_url="made-up")], StreamingBody.read

    def break_off_once(body, amt=None):
        if errors:
            raise errors.pop()
        return read(body, amt)

    with s3_server() as aws:
        store, _ = storage_block(aws.save(unique))
        aws.put(unique, "a", b"whole")
        monkeypatch.setattr(StreamingBody, "read", break_off_once)

        assert store.read("a") == b"whole"

import os
import runpy
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.stocks.helpers import succeeded
from tests.support.environment import ROOT


@pytest.fixture
def script(server, monkeypatch, capsys, unique):
    """Run a script of blocks/ with only these variables. Returns its exit code and what it printed."""

    def run(name, **variables):
        with monkeypatch.context() as patch:
            for variable in os.environ:
                if variable.startswith(("S3_", "AZURE_", "AWS_ACCESS", "AWS_SE", "SNOWFLAKE_P")):
                    patch.delenv(variable)
            for variable, value in variables.items():
                patch.setenv(variable, str(value))
            patch.setattr(sys, "argv", [name, unique])
            capsys.readouterr()
            with pytest.raises(SystemExit) as end:
                runpy.run_path(str(ROOT / "blocks" / name), run_name="__main__")
        out, err = capsys.readouterr()
        return end.value.code, out.strip() or err

    return run


@pytest.fixture
def account(snowflake, unique):
    settings = {
        "account": "test",
        "user": "tester",
        "database": unique,
        "warehouse": "w",
        **snowflake.address,
    }
    return {f"SNOWFLAKE_{name.upper()}": value for name, value in settings.items()}


@pytest.fixture
def encrypted_key(tmp_path):
    encryption = serialization.BestAvailableEncryption(b"hush")
    key = rsa.generate_private_key(65537, 2048)
    path = tmp_path / "key.p8"
    path.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    )
    return path


def test_the_aws_script_saves_a_block_that_stages(script, slotwise, s3, unique):
    s3.client.create_bucket(Bucket=unique)
    login = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_ENDPOINT_URL": s3.endpoint}

    assert script("save_aws.py", S3_BUCKET=unique, S3_FOLDER="in", **login) == (0, f"s3-bucket/{unique}")

    succeeded(slotwise("stocks", "--staging", f"s3-bucket/{unique}"))
    assert s3.keys(unique)[0].startswith("in/")


def test_the_azure_script_saves_a_block_that_stages(script, slotwise, azurite, unique):
    azurite.client.create_container(unique)

    _, block = script(
        "save_azure.py",
        AZURE_STORAGE_CONTAINER=unique,
        AZURE_STORAGE_CONNECTION_STRING=azurite.connection_string,
    )

    succeeded(slotwise("stocks", "--staging", block))
    assert azurite.keys(unique)


def test_the_snowflake_script_saves_a_password_that_logs_in(script, slotwise, account):
    _, block = script("save_snowflake.py", SNOWFLAKE_PASSWORD="hush", **account)

    assert "MADEUP-A" in succeeded(slotwise("stocks", "--warehouse", block)).stdout


def test_the_snowflake_script_saves_a_key_pair_that_logs_in(script, slotwise, account, encrypted_key):
    key = {"SNOWFLAKE_PRIVATE_KEY_PATH": encrypted_key, "SNOWFLAKE_PRIVATE_KEY_PASSPHRASE": "hush"}
    _, block = script("save_snowflake.py", **key, **account)
    encrypted_key.unlink()

    assert "MADEUP-A" in succeeded(slotwise("stocks", "--warehouse", block)).stdout


def test_a_wrong_passphrase_is_refused_without_being_shown(script, account, encrypted_key):
    key = {"SNOWFLAKE_PRIVATE_KEY": encrypted_key.read_text(), "SNOWFLAKE_PRIVATE_KEY_PASSPHRASE": "shush"}

    code, error = script("save_snowflake.py", **key, **account)

    assert code == 2 and "cannot be read" in error and "shush" not in error


def test_a_missing_variable_is_named(script):
    code, error = script("save_aws.py", S3_BUCKET="prices", AWS_ACCESS_KEY_ID="test")

    assert code == 2 and "AWS_SECRET_ACCESS_KEY is not set" in error

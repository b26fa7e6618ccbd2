"""Reading a secret through boto3, with an error for each way in which it cannot be used."""

from botocore.exceptions import BotoCoreError, ClientError
from prefect_aws.secrets_manager import AwsSecret

from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block
from slotwise.service import Busy
from slotwise.storage.aws import aws_client, kind_of

_PERMISSION = "Allow the block's identity secretsmanager:GetSecretValue, and kms:Decrypt on the secret's key."
_CAUSES = {
    "ResourceNotFoundException": ("is missing", "Check the block's secret name and region."),
    "InvalidRequestException": ("is disabled, as a secret that is marked for deletion is", "Restore it."),
    "AccessDeniedException": ("is forbidden to this identity", _PERMISSION),
    "DecryptionFailure": ("cannot be decrypted", _PERMISSION),
}


def read_secret(block_name: str, path: str = "") -> str:
    """`path` names another secret than the block's own, to be read with the block's credentials."""
    block, what = load_block(AwsSecret, block_name), f"The secret awssecret://{block_name}/{path}".rstrip("/")
    try:
        # The block's own read_secret would log the secret's ARN.
        reply = aws_client(block.aws_credentials, "secretsmanager").get_secret_value(
            SecretId=path or block.secret_name
        )
        return str(reply["SecretString"] if "SecretString" in reply else reply["SecretBinary"].decode())
    except ClientError as error:
        code = error.response["Error"]["Code"]
        cause, remedy = _CAUSES.get(code, (f"cannot be read: AWS answered {code}", ""))
        is_passing = code in ("ThrottlingException", "InternalServiceError")
        raise (Busy if is_passing else SlotwiseError)(f"{what} {cause}.", remedy) from None
    except BotoCoreError as error:
        raise kind_of(error)(
            f"{what} cannot be read: {error}", "Check the block's credentials and region."
        ) from None
    except UnicodeDecodeError:
        raise SlotwiseError(f"{what} is binary, and not text.") from None


def check_secret(name: str) -> None:
    read_secret(name.removeprefix("aws-secret/"))

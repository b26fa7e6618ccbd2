"""boto3's clients from prefect-aws's credentials, and which of their errors are transient."""

from datetime import UTC, datetime, timedelta
from typing import Any

import boto3
import botocore.session
from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials
from botocore.exceptions import BotoCoreError, ConnectionError, HTTPClientError, IncompleteReadError

from slotwise.common.errors import SlotwiseError
from slotwise.service import Unreachable

# How long AWS lets the keys of an assumed role work, unless it is asked for another time.
_ROLE_SECONDS = 3600


def aws_client(credentials: Any, service: str) -> Any:
    """prefect-aws keeps one client for the whole process, whose keys for an assumed role expire. These are renewed."""
    if not getattr(credentials, "assume_role_arn", None):
        return credentials.get_client(service)
    session = botocore.session.get_session()
    session.register_component("credential_provider", CredentialResolver([_AssumedRole(credentials)]))
    options = credentials.aws_client_parameters.get_params_override()
    return boto3.Session(botocore_session=session, region_name=credentials.region_name).client(
        service, **options
    )


def kind_of(error: BotoCoreError) -> type[SlotwiseError]:
    """Every call that slotwise makes to AWS is safe to repeat, so a reply that broke off is as good as none."""
    is_transient = isinstance(error, ConnectionError | HTTPClientError | IncompleteReadError)
    return Unreachable if is_transient else SlotwiseError


class _AssumedRole(CredentialProvider):  # type: ignore[misc]
    METHOD = "assume-role"

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def load(self) -> Any:
        return DeferredRefreshableCredentials(self._new_keys, self.METHOD)

    def _new_keys(self) -> dict[str, str]:
        seconds = self._credentials.assume_role_kwargs.get_params_override().get(
            "DurationSeconds", _ROLE_SECONDS
        )
        expiry = datetime.now(UTC) + timedelta(seconds=seconds)
        keys = self._credentials.get_boto3_session().get_credentials()
        return {
            "access_key": keys.access_key,
            "secret_key": keys.secret_key,
            "token": keys.token,
            "expiry_time": expiry.isoformat(),
        }

"""Errors of Databricks and its SDK that only their text or a private class tells apart."""

import re

from databricks.sdk.oauth import _TokenRequestError


def is_missing(status: int, code: str, text: str) -> bool:
    """Whether a job, run, cluster or execution context does not exist. For most of them the status is not 404."""
    if status == 404 or code == "RESOURCE_DOES_NOT_EXIST" or "ContextNotFound" in text:
        return True
    return status == 400 and bool(re.search(r"does not exist|doesn't exist", text))


def is_token_refused(status: int, code: str, text: str) -> bool:
    """Whether the token is at fault, and not the permissions. For a wrong token the code is the number 403."""
    named = code == "403" or bool(re.search(r"expired|invalid (access )?token", text, re.I))
    return status == 401 or (status == 403 and named)


def is_cluster_not_ready(text: str) -> bool:
    """Whether a command was refused because its cluster is not running. The status is 500 all the same."""
    return "ClusterNotReadyException" in text


def is_repair_conflict(code: str, text: str) -> bool:
    """Whether a repair was refused because the run is active, or has been repaired since it was read."""
    return code == "INVALID_STATE" or bool(re.search(r"active|in progress|running|latest.repair", text, re.I))


def is_wrong_identity(error: BaseException) -> bool:
    """Whether an OAuth token endpoint refused the credentials, so that asking again cannot help."""
    return isinstance(error, _TokenRequestError) and error.status_code in (400, 401, 403)


def is_unconfigured(error: BaseException) -> bool:
    """Whether the SDK found nothing on this machine for the way to sign in that it was told to use."""
    return isinstance(error, ValueError) and "cannot configure default credentials" in str(error)

"""Errors of Azure's services that have no code of their own, and so are told apart by their text."""

import re

from azure.core.exceptions import ClientAuthenticationError

# Microsoft Entra's numbers for an unknown tenant or client, a disabled client, and a wrong or expired secret.
_WRONG_IDENTITY = re.compile(r"AADSTS(90002|900023|700016|7000112|7000215|7000222)\b")
_FULL_QUEUE = re.compile(r"throttl|queue.{0,40}(full|limit|exceed)|(max|limit|too many).{0,40}queued", re.I)


def is_wrong_identity(error: ClientAuthenticationError) -> bool:
    """Whether signing in again cannot help. azure-identity gives Entra's number only inside its message."""
    return bool(_WRONG_IDENTITY.search(error.message))


def mentions_full_queue(text: str) -> bool:
    """Whether an HTTP error or a failed run may mean a pipeline's full queue. Microsoft documents neither."""
    return bool(_FULL_QUEUE.search(text))


def mentions_activity(text: str) -> bool:
    """Whether a failed run's message passes on the error of one of its activities."""
    return "Operation on target" in text

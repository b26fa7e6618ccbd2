"""What the clients of HTTP services share: a refusal with its codes, and whether a failed request was sent."""

import ssl

from urllib3.exceptions import ConnectTimeoutError, ProxyError, SSLError

from slotwise.common.errors import SlotwiseError


class Rejected(SlotwiseError):
    """A service refused a request, and would refuse it again."""

    # The HTTP status, and the service's own error code and text.
    status: int
    code: str
    text: str


def rejected(message: str, remedy: str, *, status: int, code: str, text: str) -> Rejected:
    error = Rejected(message, remedy)
    error.status, error.code, error.text = status, code, text
    return error


def never_sent(error: BaseException | None) -> bool:
    """Whether this error of `requests` shows that no connection was made.

    A proxy or TLS can also fail after the request was sent, so those errors count only for certain causes.
    """
    reason = getattr(error.args[0], "reason", None) if error and error.args else None
    if isinstance(reason, ProxyError):
        reason = reason.original_error
    if isinstance(reason, SSLError):
        return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in reason.args)
    return isinstance(reason, ConnectTimeoutError)

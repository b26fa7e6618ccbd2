"""Telling, from an error of the `requests` library, whether the request can have arrived."""

import ssl

from urllib3.exceptions import ConnectTimeoutError, ProxyError, SSLError


def never_sent(error: BaseException | None) -> bool:
    """True only where no connection was made. A proxy's or TLS's failure can also strike after sending."""
    reason = getattr(error.args[0], "reason", None) if error and error.args else None
    if isinstance(reason, ProxyError):
        reason = reason.original_error
    if isinstance(reason, SSLError):
        return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in reason.args)
    return isinstance(reason, ConnectTimeoutError)

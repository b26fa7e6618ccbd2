"""Asking a service again, for calls that are safe to repeat."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from slotwise.common.errors import SlotwiseError
from slotwise.common.masking import masked
from slotwise.common.stop import Stop
from slotwise.common.text import duration
from slotwise.engine.plan import Policy
from slotwise.service import Busy, ReplyLost, Unreachable

T = TypeVar("T")

# What an adapter may raise for a service's answer or silence. Any other exception is a bug in the adapter.
SERVICE_ERRORS = (SlotwiseError, ConnectionError, TimeoutError)


def retry_transient(call: Callable[[], T], stop: Stop | None = None, seconds: float = 10) -> T:
    """Repeat `call` through failures for about `seconds`, and through throttling until `stop` is set."""
    stopped = stop or Stop()
    backoff = wait_random_exponential(0.25, 8, min=0.1)

    def error(state: RetryCallState) -> BaseException | None:
        return state.outcome.exception() if state.outcome else None

    def give_up(state: RetryCallState) -> bool:
        throttled = stop and isinstance(error(state), Busy) and not isinstance(error(state), Unreachable)
        return stopped.is_set() or (not throttled and (state.seconds_since_start or 0) > seconds)

    return Retrying(
        retry=retry_if_exception_type((Busy, ReplyLost)),
        wait=lambda state: getattr(error(state), "retry_after", None) or backoff(state),
        stop=give_up,
        sleep=stopped.wait,  # type: ignore[arg-type]
        reraise=True,
    )(call)


def cause(error: Exception) -> str:
    return error.message if isinstance(error, SlotwiseError) else masked(f"{type(error).__name__}: {error}")


def explained(error: Exception) -> str:
    """The cause, with the remedy where there is one."""
    return str(error) if isinstance(error, SlotwiseError) else cause(error)


def retry_line(number: int, policy: Policy, error: str | None) -> str:
    when = f" in {duration(policy.retry_delay)}" if policy.retry_delay else ""
    return f"Retry {number} of {policy.retries}{when}, after: {error}"

"""`slotwise recovery`."""

from cyclopts import App

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.output import Format, write_rows

recovery = App(
    name="recovery",
    help="Let another worker take over a deployed run whose worker or process has died. Deploying turns it on.\n\n"
    "Example: `slotwise recovery on --after 60`",
)


@recovery.command
def on(*, after: int = 90, format: Format = "table") -> None:
    """Turn recovery on for all deployed slotwise runs that start on this server from now on.

    Example: `slotwise recovery on --after 60`

    Parameters
    ----------
    after
        How many seconds a run may be silent before another worker takes it over.
    format
        How to print the result.
    """
    from prefect.settings import get_current_settings

    from slotwise.server.automations import LEAST_SECONDS
    from slotwise.server.recovery import MOST_SECONDS

    if not LEAST_SECONDS <= after <= MOST_SECONDS:
        raise UsageError(f"--after must be from {LEAST_SECONDS} to {MOST_SECONDS:,} seconds, not {after}.")
    if not get_current_settings().api.url:
        raise SlotwiseError(
            "Recovery needs a Prefect server that stays up, and none is configured.",
            "Run `prefect server start`, and set PREFECT_API_URL.",
        )
    _switch(after, format)


@recovery.command
def off(*, format: Format = "table") -> None:
    """Turn recovery off, until someone turns it on again. No deploy does.

    Example: `slotwise recovery off`

    Parameters
    ----------
    format
        How to print the result.
    """
    _switch(None, format)


def _switch(after: int | None, format: Format) -> None:
    from prefect.client.orchestration import get_client

    from slotwise.cli.server import prefect_server
    from slotwise.server.recovery import MOST_RECOVERIES, turn_off, turn_on

    with prefect_server(), get_client(sync_client=True) as client:
        if after:
            turn_on(client, after)
        else:
            turn_off(client)
    row = ("on", after, MOST_RECOVERIES) if after else ("off", None, None)
    write_rows(["recovery", "after", "most_recoveries"], [row], format)

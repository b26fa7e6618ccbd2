"""`slotwise doctor`."""

from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count


def doctor(*blocks: str, format: Format = "table") -> None:
    """Check the server, the work pool, its workers and each saved block, and say what to fix.

    Example: `slotwise doctor data-factory/prod`

    Parameters
    ----------
    blocks
        Check only these blocks, each as TYPE/NAME.
    format
        How to print the findings.
    """
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    from slotwise.cli.health import (
        Finding,
        check_blocks,
        check_plug_ins,
        check_pool,
        check_recovery,
        saved_blocks,
    )
    from slotwise.cli.server import prefect_server

    configured = bool(get_current_settings().api.url)
    with prefect_server(), get_client(sync_client=True) as client:
        if blocks:
            findings = []
        elif configured:
            findings = [
                Finding("server", "ok", f"Prefect {client.api_version()}"),
                *check_pool(client),
                check_recovery(client),
            ]
        else:
            fix = "To deploy, run `prefect server start` and set PREFECT_API_URL."
            findings = [Finding("server", "ok", "None is configured, so each command runs its own.", fix)]
        if not blocks:
            findings += check_plug_ins()
        findings += check_blocks(blocks or saved_blocks(client))
    failed = [finding for finding in findings if finding.result == "FAILED"]
    if format == "table":
        # The causes are long, and follow on standard error.
        rows = [
            (each.check, each.result, "See below." if each in failed else f"{each.detail} {each.fix}")
            for each in findings
        ]
        write_rows(["check", "result", "detail"], rows, format)
    else:
        write_rows(Finding._fields, findings, format)
    if failed:
        lines = [f"{each.check}: {each.detail}\n  {each.fix}" for each in failed]
        raise SlotwiseError("\n".join([f"{count(len(failed), 'check')} failed.", *lines]))

"""The `slotwise` command.

A command's module imports Prefect and the SDKs inside its function, so that `--help` stays quick.
"""

import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from slotwise.cli import commands
from slotwise.cli.garbage_collection import collect_less
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.text import printable
from slotwise.compat.signals import resend_dropped_signals


def build_app(chosen: str = "") -> App:
    """The command line with the chosen command alone, or else with all of them, none imported yet."""
    app = App(
        name="slotwise",
        help="Run data pipelines as Prefect flows, with no idle slot and no job run twice.",
        version=lambda: version("slotwise"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    app.register_install_completion_command(add_to_startup=True)
    if chosen and not chosen.startswith("-") and commands.exists(chosen):
        command = getattr(commands, chosen)
        app.command(command, name=chosen)
        return app
    for name, summary in commands.summaries().items():
        group = None if name in commands.OWN else "Services"
        app.command(f"{commands.__name__}:{name}", name=name, help=summary, group=group)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0 on success, 1 where work failed, and 2 for wrong usage."""
    collect_less()
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with resend_dropped_signals():
            build_app(*arguments[:1])(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        return _fail(f"{error}\n  Add --help to see the options.", 2)
    except SlotwiseError as error:
        return _fail(error, 2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def script(command: str) -> None:
    """Run a file in flows/ as its command."""
    sys.exit(main([command, *sys.argv[1:]]))


def _fail(message: object, code: int) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return code

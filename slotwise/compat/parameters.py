"""Prefect's validation of a flow's parameters, whose findings it gives only as text."""

import logging
import re
import warnings
from typing import Any

from prefect import Flow
from prefect.exceptions import ParameterTypeError

from slotwise.common.errors import SlotwiseError


def validated(flow: Flow[..., Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters as the flow's types. A wrong value raises a plain error, where Prefect logs a traceback."""

    def keep(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("Parameter validation failed")

    logging.getLogger("prefect.flows").addFilter(keep)
    try:
        return flow.validate_parameters(parameters)
    except ParameterTypeError as error:
        causes: dict[str, list[str]] = {}
        for name, cause in re.findall(r"^ - (\w+)[^:]*: (.*)", str(error), re.M):
            causes.setdefault(name, []).append(cause.replace("Input should", "it should"))
        lines = (f"{n} cannot be {parameters.get(n)!r:.100}: {'; or '.join(c)}." for n, c in causes.items())
        raise SlotwiseError(
            "\n".join(lines) or str(error), "Correct the value that the task was given."
        ) from None
    finally:
        logging.getLogger("prefect.flows").removeFilter(keep)


def allow_any_parameter_name() -> None:
    """A parameter named `schema` works, but pydantic warns that it has an old method of that name."""
    warnings.filterwarnings("ignore", 'Field name .* in "PipelineModel" shadows')

"""A service's command, from its registration."""

from collections.abc import Callable
from inspect import Parameter as Argument
from inspect import Signature
from typing import Annotated, Any, NoReturn

from cyclopts import Parameter
from pydantic import BaseModel, ValidationError

from slotwise import registry
from slotwise.cli.flags import Flags
from slotwise.cli.outcomes import show
from slotwise.common.errors import UsageError
from slotwise.engine.calls import flow_call, options_model
from slotwise.service import Service


def command_of(name: str) -> Callable[..., None]:
    try:
        service = registry.find(name)
        return registry.load(service, service.command) if service.command else _from_options(service)
    except registry.BrokenService as error:
        return _failing(error)


def _from_options(service: Service) -> Callable[..., None]:
    """A flag for each option, and the shared flags. The first option is positional if it is required."""
    model = options_model(service)

    def command(*positional: Any, flags: Flags | None = None, **named: Any) -> None:
        flags = flags or Flags()
        shared = flags.arguments()
        options = _validated(model, dict(zip(model.model_fields, positional, strict=False)) | named)
        flow, arguments = flow_call(service, options)
        show(lambda: registry.load(service, flow)(**arguments, **shared), flags.format)

    arguments = [
        Argument(
            name,
            Argument.POSITIONAL_ONLY if place == 0 and field.is_required() else Argument.KEYWORD_ONLY,
            default=Argument.empty if field.is_required() else field.get_default(call_default_factory=True),
            annotation=Annotated[field.annotation, Parameter(help=field.description)],
        )
        for place, (name, field) in enumerate(model.model_fields.items())
    ]
    arguments.append(Argument("flags", Argument.KEYWORD_ONLY, default=None, annotation=Flags | None))
    command.__signature__ = Signature(arguments)  # type: ignore[attr-defined]
    command.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    command.__doc__ = service.summary + (f"\n\nExample: `{service.example}`" if service.example else "")
    return command


def _validated(model: type[BaseModel], given: dict[str, Any]) -> dict[str, Any]:
    try:
        return model.model_validate(given).model_dump(mode="json")
    except ValidationError as error:
        causes = (
            ": ".join([*map(str, each["loc"]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        )
        raise UsageError("\n".join(causes), "Add --help to see the options.") from None


def _failing(error: registry.BrokenService) -> Callable[..., None]:
    def command(*_: Annotated[str, Parameter(allow_leading_hyphen=True, show=False)]) -> NoReturn:
        raise error

    command.__doc__ = str(error)
    return command

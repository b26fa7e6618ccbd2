"""Finding services by name: the built-in ones, and the entry points of other packages."""

import pkgutil
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.service import Service

GROUP = "slotwise.services"
PACKAGES = ("slotwise.services", "slotwise.kinds", "slotwise.vaults")


class BrokenService(SlotwiseError):
    """A plug-in cannot be used. Only the commands and tasks that need it fail."""


@dataclass(frozen=True)
class PlugIns:
    working: dict[str, Service]
    broken: dict[str, BrokenService]


@cache
def built_in() -> dict[str, Service]:
    """Every Service that the `__init__.py` of the stock ETL, or of a folder in one of PACKAGES, defines."""
    folders = (
        each for name in PACKAGES for each in pkgutil.iter_modules(import_module(name).__path__, f"{name}.")
    )
    modules = map(import_module, ["slotwise.stocks", *(folder.name for folder in folders)])
    defined = (value for module in modules for value in list(vars(module).values()))
    return {value.name: value for value in defined if isinstance(value, Service)}


@cache
def plug_ins() -> PlugIns:
    found = PlugIns({}, {})
    for entry in entry_points(group=GROUP):
        try:
            found.working[entry.name] = _registration(entry, {*built_in(), *found.working})
        except (Exception, SystemExit) as error:
            found.broken[entry.name] = broken(entry.name, entry.value, error)
    return found


def services() -> dict[str, Service]:
    return dict(sorted({**plug_ins().working, **built_in()}.items()))


def find(name: str) -> Service:
    """The service of that name. A built-in one is found without loading any plug-in."""
    if service := built_in().get(name) or plug_ins().working.get(name):
        return service
    raise plug_ins().broken.get(name) or SlotwiseError(
        f"The service {name!r} is not installed here.", "Install the package that provides it."
    )


def vaults() -> dict[str, Service]:
    """The service behind each scheme of a secret's reference."""
    return {scheme: service for service in services().values() for scheme in service.vaults}


def is_secret_reference(text: str) -> bool:
    scheme, separator, _ = text.partition("://")
    return bool(separator) and scheme in vaults()


def has_command(service: Service) -> bool:
    """Whether the service has a command of its own, or options and something to run them with."""
    return bool(service.command or (service.options and (service.flow or service.adapter)))


def load(service: Service, reference: str | None) -> Any:
    """Import one part of a registration, such as `service.adapter`."""
    try:
        return pkgutil.resolve_name(str(reference))
    except (Exception, SystemExit) as error:
        if service.name in built_in():
            raise
        raise broken(service.name, str(reference), error) from None


def broken(name: str, reference: str, error: BaseException) -> BrokenService:
    return BrokenService(
        f"The plug-in {name!r} cannot be loaded from {reference}: {type(error).__name__}: {error}",
        "Correct or uninstall the package that provides it. Nothing else is affected.",
    )


def _registration(entry: EntryPoint, taken: set[str]) -> Service:
    if entry.name in taken:
        raise ValueError("another service has that name")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", entry.name):
        raise ValueError("a name takes only small letters, digits, - and _")
    service = entry.load()
    if not isinstance(service, Service):
        raise TypeError("it is not a slotwise.service.Service")
    if service.name != entry.name:
        raise ValueError(f"the entry point must have the service's name, {service.name!r}")
    return service

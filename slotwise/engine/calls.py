"""From a registration and a user's options to the flow that runs them. Commands and YAML tasks share this."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from slotwise import registry
from slotwise.engine.options import SHARED
from slotwise.service import Adapter, Service

GENERAL_FLOW = "slotwise.flows.service_job:service_job"
# The keywords that a command or a generated module passes beside a service's own options.
RESERVED = (
    *("format", "flags", "depends_on", "when", "run_on", "expect", "allow_failure", "depends_on_past"),
    *("retry_delay", "try_timeout", "sequential", "alerts"),
)


def options_model(service: Service) -> type[BaseModel]:
    """The service's own options. Raises BrokenService for a plug-in's model that cannot be used."""
    model = registry.load(service, service.options)
    if service.name not in registry.built_in():
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise registry.broken(service.name, str(service.options), TypeError("it is not a pydantic model"))
        for name in sorted(model.model_fields.keys() & {*SHARED, *RESERVED}):
            raise registry.broken(
                service.name, str(service.options), ValueError(f"{name!r} is a shared option")
            )
    return model  # type: ignore[no-any-return]


def adapter_of(service: Service, options: Mapping[str, Any]) -> Adapter:
    """The service's adapter for these options, with what a plug-in may leave unsaid filled in."""
    address = options_model(service).model_validate(options).model_dump(mode="json")
    adapter: Adapter = registry.load(service, service.adapter)(**address)
    adapter.kind, adapter.address = service.name, adapter.address or address
    adapter.target = adapter.target or f"{service.name} {json.dumps(address, sort_keys=True)}"
    return adapter


def flow_call(service: Service, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The flow as `module:name`, and its arguments apart from the shared options."""
    if service.flow:
        return service.flow, dict(options)
    return GENERAL_FLOW, {"service": service.name, "options": dict(options)}

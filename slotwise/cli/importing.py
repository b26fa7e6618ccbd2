"""`slotwise import`, which has a command for each service that registers an importer."""

from cyclopts import App

from slotwise import registry

importing = App(name="import", help="Turn another tool's pipelines into slotwise's.")

for service in registry.services().values():
    if service.importer:
        importing.command(service.importer, name=service.name)

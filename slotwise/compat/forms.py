"""Annotations that shape the UI's form. They change only the JSON schema, from which the server checks a form."""

from typing import Any

from pydantic import GetJsonSchemaHandler

_JSON_TYPES = ("object", "array", "string", "number", "boolean", "null")


class InForm:
    """Rules that the form enforces. A call from Python or a command gets the flow's own, plainer error."""

    def __init__(self, **rules: Any) -> None:
        self._rules = rules

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(core), **self._rules}


class JsonEditor:
    """For a union with a mapping, or a list of them, in it.

    The form shows nothing for such a mapping, but has a JSON editor for a choice that names no type.
    """

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core)
        # A value that fits no tab by its type opens the first, so the editor must be that.
        choices = sorted(schema["anyOf"], key=lambda choice: not _has_mappings(choice))
        first = dict(choices[0])
        own = first.pop("type")
        others = [each for each in _JSON_TYPES if each != own]
        return {**schema, "anyOf": [{**first, "title": "JSON", "not": {"type": others}}, *choices[1:]]}


def _has_mappings(schema: dict[str, Any]) -> bool:
    return bool(schema.get("items", schema).get("type") == "object")

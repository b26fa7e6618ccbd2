"""Parts of a pod spec that a task or the platform lays over the default one."""

from collections.abc import Mapping
from typing import Any

from slotwise.values.codec import as_text

# The name of the container that runs the task.
CONTAINER = "main"
_METADATA = ("labels", "annotations")
# Kubernetes takes only text under these keys, also where it looks like a number.
_TEXT = {*_METADATA, "nodeSelector", "matchLabels", "value", "values", "args", "command"}


def as_template(parts: Mapping[str, Any]) -> dict[str, Any]:
    """The parts under `metadata` and `spec`. Users may write them so, or leave those two keys out."""
    loose = {key: value for key, value in parts.items() if key not in ("metadata", "spec")}
    metadata = {key: loose.pop(key) for key in _METADATA if key in loose}
    whole = {key: parts[key] for key in ("metadata", "spec") if key in parts}
    return {k: v for k, v in _with_text(laid_over(whole, {"metadata": metadata, "spec": loose})).items() if v}


def laid_over(base: Any, overlay: Any) -> Any:
    """Mappings merge by key, and lists of mappings by `mountPath` or `name`. Any other value replaces the base's."""
    if isinstance(base, Mapping) and isinstance(overlay, Mapping):
        return {**base, **{key: laid_over(base.get(key), value) for key, value in overlay.items()}}
    is_list = isinstance(base, list) and isinstance(overlay, list)
    if not (is_list and all(isinstance(each, Mapping) for each in [*base, *overlay])):
        return overlay
    merged: dict[object, Any] = {}
    for position, entry in enumerate([*base, *overlay]):
        name = str(entry.get("mountPath") or entry.get("name") or position)
        # A variable has either a value or a source, so the two are never merged.
        merged[name] = entry if {"value", "valueFrom"} & entry.keys() else laid_over(merged.get(name), entry)
    return list(merged.values())


def _with_text(value: Any, is_text: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_text(each, is_text or key in _TEXT) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_text(each, is_text) for each in value]
    return as_text(value) if is_text else value

"""Naming values by their content."""

import hashlib
import json


def digest(*values: object) -> str:
    """A short name for `values` that is the same in every process. Stored keys depend on it."""
    text = json.dumps(values, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)

"""Naming values by their content."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable


def digest(*values: object) -> str:
    """A short name for `values` that is the same in every process. Stored keys depend on it."""
    try:
        text = json.dumps(values, sort_keys=True, default=_plain)
    except TypeError:
        # JSON has no form for a key such as a date, and keys of mixed types cannot be sorted.
        text = json.dumps(_with_text_keys(values), sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


def _with_text_keys(value: object) -> object:
    """Each key carries its type's name, so that 1 and "1" stay two keys."""
    if isinstance(value, dict):
        return {f"{type(key).__name__} {_plain(key)}": _with_text_keys(each) for key, each in value.items()}
    return [_with_text_keys(each) for each in value] if isinstance(value, list | tuple) else value


def numbered(digests: Iterable[str]) -> list[str]:
    """Name each digest `DIGESTxOCCURRENCE`."""
    met: Counter[str] = Counter()
    names = []
    for each in digests:
        met[each] += 1
        names.append(f"{each}x{met[each]}")
    return names

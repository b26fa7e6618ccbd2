"""Which header is the date, the open, the volume and the ticker."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from slotwise.stocks.prices.cells import fold_case
from slotwise.stocks.prices.words import CURRENCIES, HEADERS, SCALES

_SIGNS = "$€£¥₹₩₽₺"
_WORD = re.compile(rf"[^\W_]+|[%{_SIGNS}]")
_MONEY = {*map(fold_case, CURRENCIES), *_SIGNS, "us", "r", "hk"}
_UNIT_WORDS = {
    "date": {"utc", "gmt", "est", "et", "cet", "ist"},
    "open": {*_MONEY, "in", "en", "em"},
    "volume": {*SCALES, "in", "en", "em", "x", "of", "shares", "units", "stk", "stuck", "szt", "股", "株"},
    "ticker": set(),
}
_NAMES = {role: {fold_case(name): rank for name, rank in ranks.items()} for role, ranks in HEADERS.items()}


def matching_columns(role: str, headers: Sequence[str], given: Mapping[str, str]) -> list[int]:
    """The positions of the headers that fit a role best. `given` holds what the user has named."""
    if role in given:
        return _named(given[role], headers)
    taken = {position for header in given.values() for position in _named(header, headers)}
    ranks = {
        position: ranked[role]
        for position, ranked in enumerate(map(roles, headers))
        if role in ranked and position not in taken
    }
    best = min(ranks.values(), default=None)
    return [position for position, rank in ranks.items() if rank == best]


def roles(header: str) -> Mapping[str, int]:
    """The roles that a header can have, each with its rank: a lower rank is a better match."""
    return _roles(header) if len(header) <= 100 else {}


def scale(header: str) -> int:
    """What a volume's header says to multiply by: 1,000 for `Volume ('000)`."""
    return max((SCALES.get(word, 1) for word in words(header)[1:]), default=1)


def words(header: str) -> list[str]:
    return _WORD.findall(re.sub(r"^\s*\d\.\s|(?<=\d)[,.' ](?=\d)", "", fold_case(header)))


@lru_cache(maxsize=4096)
def _roles(header: str) -> Mapping[str, int]:
    """A header must be a known name, with at most a unit: `Open (USD)` fits; `Adj. Open` and `Volume (USD)` do not."""
    found = {}
    for role, names in _NAMES.items():
        parts = words(re.sub(r"(?<=\w)\s*[(\[].*", "", header) if role == "date" else header)
        while "".join(parts) not in names and parts and parts[-1] in _UNIT_WORDS[role]:
            parts.pop()
        if (name := "".join(parts)) in names:
            found[role] = names[name]
    return found


def _named(wanted: str, headers: Sequence[str]) -> list[int]:
    for spelling in (str.strip, lambda text: " ".join(fold_case(text).split())):
        name = spelling(wanted)
        if positions := [position for position, header in enumerate(headers) if spelling(header) == name]:
            return positions
    number = re.fullmatch(r"#([1-9]\d{0,5})", wanted.strip())
    return [int(number[1]) - 1] if number and int(number[1]) <= len(headers) else []

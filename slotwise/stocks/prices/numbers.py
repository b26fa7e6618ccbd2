"""Opens and volumes, with the decimal mark that the whole file agrees on."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from slotwise.common.files import BadFile
from slotwise.stocks.prices.cells import Column, first_true, scalar
from slotwise.stocks.prices.words import CURRENCIES, NO_VALUE

_MARKS = {".": "point", ",": "comma"}
_SPACE = "[ \u00a0\u202f\u2009]"
_SIGN = "[$¢£¥\u20a0-\u20bf]"
_CURRENCY = rf"(?:[A-Z]{{0,3}}{_SIGN}|(?:{'|'.join(sorted(CURRENCIES, reverse=True))})\.?)"
_POWERS = {3: "k|tsd|tys", 6: "m|mn|mm|mio|mln", 9: "b|bn|md|mrd|mld", 4: "万|萬", 8: "亿|億"}
_SUFFIX = rf"(?i:{_SPACE}?(?:{'|'.join(_POWERS.values())})\.?)?"
_SCIENTIFIC = r"\d+(?:[.,]\d+)?[eE][-+]?\d{1,3}"
_ZERO = scalar("0").cast(pa.float64())
_NO_OPEN = pa.nulls(1, pa.float64())[0]


def _number_pattern(mark: str, suffix: str) -> str:
    """A number with this decimal mark. Digits come in threes, or in twos and a three as in India."""
    groups = ("," if mark == "." else r"\.", _SPACE, "['’]")
    whole = "|".join(rf"[1-9]\d{{0,2}}(?:{g}\d{{3}})+|[1-9]\d?(?:{g}\d\d)+{g}\d{{3}}" for g in groups)
    return rf"^[-+]?(?:(?:(?:\d+|{whole})(?:[{mark}]\d+)?|[{mark}]\d+){suffix}|{_SCIENTIFIC})$"


_ANY_NUMBER = re.compile(
    rf"[-+−(]?(?:{_CURRENCY})?\s?[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?{_SUFFIX}\s?(?:{_CURRENCY})?\)?"
)
_CORRECT = "Correct the cell. Empty it only if that day had no such value."
_SURE_POINT = re.compile(r"\d+\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d+")


def is_number(text: str) -> bool:
    """Whether text looks like a number in any locale."""
    return len(text) < 100 and bool(_ANY_NUMBER.fullmatch(text))


def read_numbers(
    opens: Column,
    volumes: Column,
    scale: int,
    mark: str | None,
    other_columns: Callable[[], Column | None],
    plain_csv: bool,
) -> tuple[pa.Array, pa.Array]:
    """The opens, NULL where missing or 0, and the volumes times `scale`.

    The file's other columns, from `other_columns`, settle the decimal mark where these two cannot. Failing that,
    in `plain_csv` (commas and no quotes) a point in an open is a decimal point.
    """
    if scale == 1 and (plain := _plain(opens.cells, volumes.cells, mark)):
        prices, shares = plain
    else:
        both = _Numbers(opens, "open"), _Numbers(volumes, "volume")
        for numbers in both:
            numbers.check()
        mark = mark or _infer_decimal_mark(*both, other_columns, plain_csv)
        prices, shares = both[0].doubles(mark), both[1].whole(mark, scale)
    return pc.if_else(pc.equal(prices, _ZERO), _NO_OPEN, prices), shares


def _plain(opens: pa.Array, volumes: pa.Array, mark: str | None) -> tuple[pa.Array, pa.Array] | None:
    """Most files have bare digits and points, and show within a few rows that those are decimal points."""
    if mark is None and any(_SURE_POINT.fullmatch(text or "") for text in opens[:20].to_pylist()):
        mark = "."
    if mark == "." and not pc.ascii_is_decimal(volumes).false_count:
        with suppress(pa.ArrowInvalid):
            prices = opens.cast(pa.float64())
            if not pc.is_finite(prices).false_count:
                return prices, volumes.cast(pa.int64())
    return None


class _Numbers:
    """A column without its currency signs, and which of its cells fit each decimal mark."""

    def __init__(self, column: Column, role: str) -> None:
        self.column, self.role = column, role
        text = pc.replace_substring(pc.utf8_trim_whitespace(column.cells), "−", "-")
        if pc.match_substring_regex(text, r"^[-+]?[^-+\d.,]|\D$").true_count:
            text = pc.replace_substring_regex(text, rf"^([-+]?){_CURRENCY}{_SPACE}*([-+\d.,])", r"\1\2")
            text = pc.replace_substring_regex(text, rf"([-\d]){_SPACE}*{_CURRENCY}$", r"\1")
        # Brokers write -1 for the volume of what has none, such as a currency pair.
        absent = pa.array([*NO_VALUE, *(["-1", "-1.0"] if role == "volume" else [])])
        self.text = pc.if_else(pc.is_in(pc.utf8_lower(text), absent), None, text)
        suffix = {"open": "", "volume": _SUFFIX, "other": f"{_SUFFIX}%?"}[role]
        self.fits = {
            mark: pc.match_substring_regex(self.text, _number_pattern(mark, suffix)) for mark in _MARKS
        }

    def refuse(self, faults: pa.Array, problem: str, remedy: str = _CORRECT) -> None:
        if (index := first_true(faults)) is not None:
            raise BadFile(
                f"the {self.role} {self.column.quoted(index)} {problem}", remedy, self.column.line(index)
            )

    def check(self) -> None:
        self.refuse(pc.invert(pc.or_(*self.fits.values())), "is not a number")

    def votes(self, mark: str) -> int:
        """How many cells fit this mark and not the other."""
        return int(pc.and_not(self.fits[mark], self.fits["," if mark == "." else "."]).true_count)

    def ambiguous(self) -> pa.Array:
        return pc.and_(
            pc.and_(*self.fits.values()), pc.match_substring_regex(self.text, r"[.,]\d{3}(?:$|[^\deE])")
        )

    def digits(self, mark: str) -> pa.Array:
        """Each number as a program would write it."""
        self.refuse(
            pc.invert(self.fits[mark]),
            f"does not fit the file's decimal {_MARKS[mark]}",
            "Write all the numbers in one way, and check --decimal if you gave it.",
        )
        scientific = pc.match_substring_regex(self.text, r"\d[eE]")
        text = pc.if_else(
            scientific, self.text, pc.replace_substring(self.text, "," if mark == "." else ".", "")
        )
        text = pc.replace_substring(text, ",", ".")
        if pc.match_substring_regex(text, r"[^-+\d.eE]").true_count:
            text = pc.replace_substring_regex(text, f"{_SPACE}|['’]", "")
            for power, names in _POWERS.items():
                if pc.match_substring_regex(text, pattern := rf"(?i)([\d.])(?:{names})\.?$").true_count:
                    text = pc.replace_substring_regex(text, pattern, rf"\1e{power}")
        return text

    def doubles(self, mark: str) -> pa.Array:
        values = self.digits(mark).cast(pa.float64())
        self.refuse(pc.invert(pc.is_finite(values)), "is too large")
        return values

    def whole(self, mark: str, scale: int) -> pa.Array:
        digits = self.digits(mark)
        values = pc.multiply(digits.cast(pa.float64()), float(scale))
        self.refuse(pc.less(values, 0), "is negative")
        # A double cannot be trusted to round these: they have too many digits, or lie too near a half.
        near_half = pc.less(pc.abs(pc.subtract(pc.subtract(values, pc.floor(values)), 0.5)), 0.001)
        needs_exact = pc.or_(pc.greater(values, 1e12), near_half).fill_null(False)
        exact = [
            int(min(Decimal(text) * scale, Decimal(2**63)).to_integral_value(ROUND_HALF_UP))
            for text in digits.filter(needs_exact).to_pylist()
        ]
        rounded = pc.round(pc.if_else(needs_exact, 0.0, values)).cast(pa.uint64())
        rounded = pc.replace_with_mask(rounded, needs_exact, pa.array(exact, pa.uint64()))
        self.refuse(pc.equal(rounded, pa.scalar(2**63, pa.uint64())), "is too large for a 64-bit integer")
        return rounded.cast(pa.int64())


def _infer_decimal_mark(
    opens: _Numbers, volumes: _Numbers, other_columns: Callable[[], Column | None], plain_csv: bool
) -> str:
    votes = {mark: opens.votes(mark) + volumes.votes(mark) for mark in _MARKS}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)  # Any cell that disagrees is then refused by its line.
    ambiguities = [(numbers, numbers.ambiguous()) for numbers in (opens, volumes)]
    if not any(ambiguous.true_count for _, ambiguous in ambiguities):
        return "."
    others = _Numbers(column, "other") if (column := other_columns()) else None
    marks = [mark for mark in _MARKS if others and others.votes(mark)]
    if len(marks) == 1:
        return marks[0]
    if not plain_csv or marks or ambiguities[1][1].true_count:
        for numbers, ambiguous in ambiguities:
            numbers.refuse(
                ambiguous,
                "may hold a decimal mark or a thousands separator, and no other number tells which",
                "Name the decimal mark with --decimal . or --decimal ,",
            )
    return "."

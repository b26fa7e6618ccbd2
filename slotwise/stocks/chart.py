"""A chart of monthly highs: a small panel per ticker, as tickers' prices share no scale."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from itertools import groupby, islice
from operator import itemgetter

from slotwise.stocks.warehouses.upsert import Row

MOST_PANELS = 12
_PANELS_ACROSS = 3
_WIDTH, _HEIGHT = 300, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 284, 38, 138


def chart(rows: Sequence[Row]) -> str:
    """An SVG image as a `data:` URL. `rows` are in order of ticker and month."""
    series = [list(group) for _, group in islice(groupby(rows, key=itemgetter(0)), MOST_PANELS)]
    width = _WIDTH * min(len(series), _PANELS_ACROSS)
    height = _HEIGHT * -(-len(series) // _PANELS_ACROSS)
    panels = "".join(
        f'<g transform="translate({i % _PANELS_ACROSS * _WIDTH} {i // _PANELS_ACROSS * _HEIGHT})">'
        f"{_panel(highs)}</g>"
        for i, highs in enumerate(series)
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#475569">'
        f'<rect width="100%" height="100%" rx="8" fill="#fff"/>{panels}</svg>'
    )
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def _panel(highs: Sequence[Row]) -> str:
    months = [day.year * 12 + day.month for _, _, day, _, _ in highs]
    opens = [high for _, _, _, high, _ in highs]
    points = list(zip(_scaled(months, _LEFT, _RIGHT), _scaled(opens, _BOTTOM, _TOP), strict=True))
    peak_x, peak_y = points[opens.index(max(opens))]
    ticker = "".join(filter(str.isprintable, highs[0][0]))[:28]
    return (
        f'<text x="{_LEFT}" y="24" font-size="13" font-weight="bold" fill="#0f172a">{escape(ticker)}</text>'
        f'<path d="M{_LEFT} {_TOP}H{_RIGHT}M{_LEFT} {_BOTTOM}H{_RIGHT}" stroke="#e2e8f0"/>'
        f'<text x="{_LEFT - 6}" y="{_TOP + 4}" text-anchor="end">{max(opens):.6g}</text>'
        f'<text x="{_LEFT - 6}" y="{_BOTTOM + 4}" text-anchor="end">{min(opens):.6g}</text>'
        f'<text x="{_LEFT}" y="{_BOTTOM + 18}">{highs[0][1]}</text>'
        f'<text x="{_RIGHT}" y="{_BOTTOM + 18}" text-anchor="end">{highs[-1][1]}</text>'
        f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" '
        'fill="none" stroke="#2563eb" stroke-width="2" stroke-linejoin="round"/>'
        f'<circle cx="{peak_x:.1f}" cy="{peak_y:.1f}" r="3.5" fill="#2563eb"/>'
    )


def _scaled(values: Sequence[float], start: float, end: float) -> list[float]:
    least, span = min(values), max(values) - min(values)
    return [start + (end - start) * ((value - least) / span if span else 0.5) for value in values]

"""The artifacts of a fan-out: its planned order, and a timeline of its slots with the slowest and failed items."""

import base64
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slotwise.common.text import count, duration, markdown, markdown_table
from slotwise.engine.order import Order

WIDTH, LEFT = 900, 56
MOST_SLOWEST, MOST_FAILED, MOST_PLANNED = 10, 100, 1000
SHADES, FAILED, STOPPED = ("#3b82f6", "#93c5fd"), "#ef4444", "#9ca3af"


@dataclass(slots=True)
class Span:
    """One item's stay in a slot, in seconds of the monotonic clock."""

    item: int
    slot: int
    start: float
    end: float | None = None
    error: str | None = None
    # Whether the item starts again later, in another span.
    is_retried: bool = False
    # Whether it was cancelled or left to another process, which is neither a success nor a failure.
    is_stopped: bool = False

    @property
    def seconds(self) -> float:
        return (self.end or time.monotonic()) - self.start


def order_page(order: Order) -> str:
    def size(item: int) -> str:
        if (value := order.sizes[item]) is None:
            return "unknown"
        return f"{value:,.6g}" if order.unit else duration(value)

    rows = [(place, order.labels[i], size(i)) for place, i in enumerate(order.order[:MOST_PLANNED], 1)]
    parts = [markdown(order.prediction), markdown_table(["Order", "Item", order.unit or "Expected"], rows)]
    if rest := len(order.labels) - len(rows):
        parts.append(f"And {count(rest, 'more item')}.")
    return "\n\n".join(parts)


def timeline(order: Order, spans: Sequence[Span]) -> str:
    start = min(span.start for span in spans)
    length = max(span.start + span.seconds for span in spans) - start or 1e-9
    slots = max(span.slot for span in spans) + 1
    busy = sum(span.seconds for span in spans)
    bound = max(busy / slots, *(span.seconds for span in spans))
    picture = base64.b64encode("".join(_svg(spans, start, length, slots)).encode()).decode()
    lines = [
        f"**{count(len({span.item for span in spans}), 'item')} on {count(slots, 'slot')} in {duration(length)}.** "
        f"The slots were in use {busy / (slots * length):.0%} of the time. "
        f"No order could have taken less than {duration(bound)}.",
        "",
        f"![Timeline of the slots](data:image/svg+xml;base64,{picture})",
    ]
    if failed := [span for span in spans if span.error is not None and not span.is_retried]:
        lines += ["", f"### Failed ({len(failed):,})", ""]
        for span in failed[:MOST_FAILED]:
            lines.append(f"- **{markdown(order.labels[span.item])}**: {markdown(str(span.error)[:1000])}")
    slowest = sorted(spans, key=lambda span: -span.seconds)[:MOST_SLOWEST]
    lines += ["", "### Slowest", "", "| Item | Took | Slot |", "| --- | --- | --- |"]
    lines += [f"| {markdown(order.labels[s.item])} | {duration(s.seconds)} | {s.slot + 1} |" for s in slowest]
    return "\n".join(lines)


def _svg(spans: Sequence[Span], start: float, length: float, slots: int) -> Iterator[str]:
    row = max(3, min(24, 500 // slots))
    height, scale = slots * row + 30, (WIDTH - LEFT - 10) / length
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
    yield 'font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
    # One path for each colour keeps the picture small at 10,000 items.
    paths: dict[str, list[str]] = {colour: [] for colour in (*SHADES, FAILED, STOPPED)}
    turns = [0] * slots
    for span in spans:
        turns[span.slot] += 1
        shade = STOPPED if span.is_stopped else SHADES[turns[span.slot] % 2 - 1]
        colour = shade if span.error is None else FAILED
        x, y = LEFT + (span.start - start) * scale, 6 + span.slot * row + row // 2
        paths[colour].append(f"M{x:.1f} {y}h{max(span.seconds * scale, 0.5):.1f}")
    for colour, bars in paths.items():
        yield f'<path stroke="{colour}" stroke-width="{row * 0.8:.1f}" d="{"".join(bars)}"/>'
    for slot in range(0, slots, 14 // row + 1):
        yield f'<text x="4" y="{10 + slot * row + row // 2}">slot {slot + 1}</text>'
    for quarter, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
        at = length * quarter / 4
        yield f'<text x="{LEFT + at * scale:.0f}" y="{height - 6}" text-anchor="{anchor}">{duration(at)}</text>'
    yield "</svg>"

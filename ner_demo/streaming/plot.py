"""Leakage against delay, as an SVG image."""

import math
from typing import Any

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 640, 360, 64, 600, 44, 306
_BLUE, _ORANGE = "#1a63ad", "#b35300"


def leakage_plot(figures: dict[str, Any]) -> str:
    """Each hold-back is a point with its interval, and the buffered policy is a dashed line."""
    policies = figures["incremental"]
    delays = [policy["delay_characters"]["p50"] for policy in policies]
    x_ticks = _ticks(max([*delays, 1]))
    y_ticks = _ticks(100 * max(own["leaked_interval"][1] for own in (figures, *policies)) or 1)

    def x(delay: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * delay / x_ticks[-1], 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * 100 * share / y_ticks[-1], 1)

    level = y(figures["leaked_share"])
    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>',
        _text(_LEFT, 24, "PII characters released in clear, with 95% intervals", "start"),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 12, "median delay, in characters"),
        *(_text(x(tick), _BOTTOM + 18, f"{tick:g}") for tick in x_ticks),
        *(_text(_LEFT - 8, y(tick / 100) + 4, f"{tick:g}%", "end") for tick in y_ticks),
        *(_line(f"M{_LEFT} {y(tick / 100)}H{_RIGHT}", "#dde2e9") for tick in y_ticks),
        _line(f"M{_LEFT} {level}H{_RIGHT}", _ORANGE, ' stroke-dasharray="6 4" stroke-width="2"'),
        _text(_LEFT + 4, level + 16, "buffered", "start"),
    ]
    for policy, delay in zip(policies, delays, strict=True):
        low, high = map(y, policy["leaked_interval"])
        parts += [
            _line(f"M{x(delay)} {low}V{high}", _BLUE),
            f'<circle cx="{x(delay)}" cy="{y(policy["leaked_share"])}" r="4" fill="{_BLUE}"/>',
            _text(x(delay), high - 6, f"hold {policy['hold_back']}"),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _ticks(most: float) -> list[float]:
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * size for size in (1, 2, 5, 10) if 6 * power * size >= most)
    return [step * number for number in range(math.floor(most / step) + 2)]


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#17202c">{words}</text>'


def _line(path: str, colour: str, more: str = "") -> str:
    return f'<path d="{path}" stroke="{colour}"{more}/>'

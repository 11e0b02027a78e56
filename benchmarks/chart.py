"""A bar chart as SVG, readable on a light page and on a dark one."""

from collections.abc import Mapping
from html import escape

from .harness import duration

_WIDTH, _LABELS, _VALUES, _ROW = 720, 190, 70, 22
_OURS, _THEIRS, _TEXT = "#2f81f7", "#9aa4af", "#768390"


def bar_chart(panels: Mapping[str, Mapping[str, float]]) -> str:
    """Draw a panel of times in seconds under each title. Each panel has its own scale."""
    shapes, y = [], 0
    for title, bars in panels.items():
        y += _ROW
        shapes.append(f'<text x="0" y="{y}" font-weight="600">{escape(title)}</text>')
        for label, seconds in bars.items():
            y += _ROW
            length = (_WIDTH - _LABELS - _VALUES) * seconds / max(bars.values())
            colour = _THEIRS
            if label.startswith("utilspace"):
                colour = _OURS
            shapes += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{length:.1f}" height="16" '
                f'fill="{colour}"/>',
                f'<text x="{_LABELS + length + 6:.1f}" y="{y}">{duration(seconds)}</text>',
            ]
        y += _ROW // 2
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" width="{_WIDTH}" '
        f'font-family="sans-serif" font-size="14" fill="{_TEXT}">'
    )
    return "\n".join([head, *shapes, "</svg>\n"])

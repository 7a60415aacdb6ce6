"""The README's chart: a panel of bars for each workload, as plain SVG that suits light and dark pages."""

from collections.abc import Mapping
from html import escape

_WIDTH, _LABELS, _ROOM, _ROW = 420, 150, 200, 22
_STYLE = "text{font:13px system-ui,sans-serif;fill:#76808a}.b{font-weight:600}rect{fill:#9aa4ae}.us{fill:#2f81f7}"


def chart(panels: Mapping[str, Mapping[str, float]]) -> str:
    """Each panel's title, with its unit, and each contestant's figure. Shorter is better."""
    height = _ROW * (max(map(len, panels.values())) + 2)
    parts = []
    for index, (title, figures) in enumerate(panels.items()):
        x, y = index % 2 * _WIDTH, index // 2 * height + 16
        parts.append(f'<text class="b" x="{x}" y="{y}">{escape(title)}</text>')
        for name, value in sorted(figures.items(), key=lambda pair: pair[1]):
            y, length = y + _ROW, max(2, _ROOM * value / max(figures.values()))
            mark = ' class="us"' if name == "waystate" else ""
            label = f"{value:.0f}" if value >= 10 else f"{value:.1f}"
            parts += [
                f'<text{mark} x="{x + _LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect{mark} x="{x + _LABELS}" y="{y - 12}" width="{length:.0f}" height="15" rx="2"/>',
                f'<text{mark} x="{x + _LABELS + length + 6:.0f}" y="{y}">{label}</text>',
            ]
    size = f'width="{2 * _WIDTH}" height="{height * ((len(panels) + 1) // 2) - _ROW}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', f"<style>{_STYLE}</style>", *parts, "</svg>\n"]
    )

"""Draws speed ratios as an SVG chart: a bar from parity to the median, and a line for the range."""

import math
from dataclasses import dataclass
from html import escape
from statistics import median

from bench.harness.report import Result

WIDTH, ROW, TOP = 930, 22, 72
# The columns: the work's name ends before the plot, and the ratio and the peer follow it.
PLOT_LEFT, PLOT_RIGHT, RATIO_RIGHT, PEER_LEFT = 310, 630, 690, 702
INK, FAINT, GRID, WIN, LOSS = "#1f2328", "#59636e", "#e3e7eb", "#4c8fd6", "#e58a3c"


@dataclass
class Scale:
    """The axis is logarithmic, so half as fast lies as far from parity as twice as fast."""

    lowest: int
    highest: int

    def __call__(self, ratio: float) -> float:
        share = (math.log2(ratio) - self.lowest) / (self.highest - self.lowest)
        return PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)


def text(x: float, y: float, words: str, anchor: str, color: str = INK, style: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{color}" {style}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, color: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{color}"/>'


def grid(scale: Scale, bottom: float) -> list[str]:
    shapes = []
    for power in range(scale.lowest, scale.highest + 1):
        x, label = scale(2.0**power), f"{2**power}x" if power >= 0 else f"1/{2**-power}"
        shapes.append(line(x, TOP, x, bottom, GRID if power else FAINT))
        shapes += [text(x, y, label, "middle", FAINT) for y in (TOP - 6, bottom + 15)]
    return shapes


def row(result: Result, scale: Scale, y: float) -> list[str]:
    ratio = median(result.ratios)
    left, right = sorted([scale(1), scale(ratio)])
    low, high = scale(min(result.ratios)), scale(max(result.ratios))
    box = f'x="{left:.1f}" y="{y - 7}" width="{right - left:.1f}" height="14"'
    return [
        text(PLOT_LEFT - 12, y + 4, result.work, "end"),
        f'<rect {box} fill="{WIN if ratio >= 1 else LOSS}"/>',
        line(low, y, high, y, INK),
        *(line(x, y - 3, x, y + 3, INK) for x in (low, high)),
        text(RATIO_RIGHT, y + 4, f"{ratio:.2f}x", "end", style='font-weight="bold"'),
        text(PEER_LEFT, y + 4, result.peer, "start", FAINT),
    ]


def draw(groups: list[list[Result]]) -> str:
    """Draws a row for each result that has ratios, with a gap between groups."""
    groups = [kept for group in groups if (kept := [x for x in group if x.ratios])]
    powers = [math.log2(ratio) for group in groups for x in group for ratio in x.ratios]
    scale = Scale(math.floor(min([-1, *powers])), math.ceil(max([1, *powers])))
    rows, y = [], TOP
    for group in groups:
        for result in group:
            rows += row(result, scale, y + 4 + ROW // 2)
            y += ROW
        y += 8
    caption = "Bars are medians, and lines the range over rounds. Right of 1x, Plait is faster."
    title_style = 'font-size="15" font-weight="bold"'
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 28}" width="{WIDTH}"'
        f' height="{y + 28}" font-family="Helvetica, Arial, sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{y + 28}" fill="white"/>',
        text(16, 24, "Plait's speed over the fastest peer's", "start", style=title_style),
        text(16, 42, caption, "start", FAINT),
        *grid(scale, y),
        *rows,
    ]
    return "\n".join([*shapes, "</svg>\n"])

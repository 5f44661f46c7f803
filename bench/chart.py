"""Draws the output of `maybed bench --json` as an SVG chart of keys a second.

Usage: python3 bench/chart.py WORKLOAD... < results.json > docs/performance.svg
"""

import json
import sys
from html import escape
from typing import TypedDict

WIDTH = 720
BAR_LEFT = 170
BAR_WIDTH = 420
ROW_HEIGHT = 20
GROUP_GAP = 14
OURS = "#2563eb"
PEER = "#9ca3af"


class Result(TypedDict):
    workload: str
    target: str
    peer: bool
    per_second: float
    ratio_to_fastest_peer: float | None


def label(x: float, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14}" {attributes}>{escape(words)}</text>'


def bar(result: Result, y: int, fastest: float) -> str:
    width = BAR_WIDTH * result["per_second"] / fastest
    figure = f"{result['per_second'] / 1e6:.2f}M"
    if not result["peer"] and result["ratio_to_fastest_peer"] is not None:
        figure += f"  ({result['ratio_to_fastest_peer']:.1f}x)"
    colour = PEER if result["peer"] else OURS
    return (
        label(BAR_LEFT - 8, y, result["target"], 'text-anchor="end"')
        + f'<rect x="{BAR_LEFT}" y="{y + 2}" width="{width:.1f}" height="16" '
        + f'fill="{colour}"/>'
        + label(BAR_LEFT + width + 6, y, figure)
    )


def chart(results: list[Result], workloads: list[str]) -> str:
    shown = [result for result in results if result["workload"] in workloads]
    fastest = max(result["per_second"] for result in shown)
    parts = [label(12, 8, "Keys a second, and maybed's ratio to the faster peer")]
    y = 8 + ROW_HEIGHT
    for workload in workloads:
        y += GROUP_GAP
        parts.append(label(12, y, workload, 'font-weight="bold"'))
        for result in shown:
            if result["workload"] == workload:
                parts.append(bar(result, y, fastest))
                y += ROW_HEIGHT
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
            + f'height="{y + GROUP_GAP}" font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(chart(json.load(sys.stdin)["results"], sys.argv[1:]))

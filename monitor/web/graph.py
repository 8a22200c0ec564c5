"""Lays a transition graph out for drawing as SVG.

Nodes stand in two columns, in order round a ring, and arrows join neighbours directly or run through the gap
between the columns. So no label overlaps another and no arrow crosses a node, with 2 nodes or with 30.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from monitor.detection import Edge, Graph, Node

WIDTH = 560
NODE_WIDTH = 150
NODE_HEIGHT = 34
_MARGIN = 58  # Room for self-loops and their counts.
_LABEL_CELLS = 19

Point = tuple[float, float]


class Box(NamedTuple):
    node: Node
    label: str
    x: float
    y: float  # Of its middle.
    inward: int  # 1 in the left column, -1 in the right.
    row: int
    stuck: bool

    @property
    def inner_x(self) -> float:
        return self.x + self.inward * NODE_WIDTH / 2


class Arrow(NamedTuple):
    edge: Edge
    path: str
    label_at: Point
    stuck: bool


class Drawing(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float


def draw(graph: Graph, cycle: Sequence[Node]) -> Drawing:
    stuck_edges = set(zip(cycle, [*cycle[1:], *cycle[:1]], strict=True))
    # The cycle's nodes come first, so that they are neighbours on the ring.
    nodes = list(dict.fromkeys([*(node for node in cycle if node in graph.nodes), *graph.nodes]))
    row_height = 84 if len(nodes) <= 8 else 62
    height = max(math.ceil(len(nodes) / 2) * row_height, 110)
    boxes = {node: _place(node, number, len(nodes), height, node in cycle) for number, node in enumerate(nodes)}
    degree = Counter(node for edge in graph.edges for node in (edge.source, edge.target))
    arrows = [
        _arrow(
            edge,
            boxes[edge.source],
            boxes[edge.target],
            stuck=(edge.source, edge.target) in stuck_edges,
            into_hub=degree[edge.target] > degree[edge.source],
        )
        for edge in graph.edges
    ]
    return Drawing(list(boxes.values()), sorted(arrows, key=lambda arrow: arrow.stuck), WIDTH, height)


def _place(node: Node, number: int, total: int, height: float, stuck: bool) -> Box:
    """Clockwise from the top left: down the right column, then up the left one."""
    on_right = total // 2
    if 1 <= number <= on_right:
        inward, row, rows = -1, number - 1, on_right
    else:
        inward, row, rows = 1, (total - number) % total, total - on_right
    x = WIDTH / 2 - inward * (WIDTH / 2 - _MARGIN - NODE_WIDTH / 2) if total > 1 else WIDTH / 2
    return Box(node, _shorten(node.name), x, round(height * (row + 0.5) / rows, 1), inward, row, stuck)


def _arrow(edge: Edge, source: Box, target: Box, *, stuck: bool, into_hub: bool) -> Arrow:
    down = math.copysign(1, target.y - source.y)
    if source is target:
        x, reach = source.x - source.inward * NODE_WIDTH / 2, -source.inward * 40.0
        curve = [(x, source.y - 8), (x + reach, source.y - 26), (x + reach, source.y + 26), (x, source.y + 8)]
        along = 0.5
    elif source.inward == target.inward and abs(source.row - target.row) == 1:
        x, top, bottom = source.x - down * 24, source.y + down * NODE_HEIGHT / 2, target.y - down * NODE_HEIGHT / 2
        return Arrow(edge, f"M{x:.0f},{top:.0f} V{bottom:.0f}", (x - down * 20, (top + bottom) / 2), stuck)
    elif source.inward == target.inward:
        # Opposite arrows between one pair bulge by different amounts.
        reach = source.inward * (min(30 + abs(target.y - source.y) / 6, 80) + (32 if down < 0 else 0))
        start = (source.inner_x, source.y + (11 if down > 0 else -3))
        end = (target.inner_x, target.y + (-11 if down > 0 else 3))
        curve = [start, (start[0] + reach, start[1]), (end[0] + reach, end[1]), end]
        along = 0.5
    else:
        lane = -source.inward * 7  # Rightward arrows run above leftward ones.
        start, end = (source.inner_x, source.y + lane), (target.inner_x, target.y + lane)
        reach = source.inward * 56
        curve = [start, (start[0] + reach, start[1] + lane * 2), (end[0] - reach, end[1] + lane * 2), end]
        # A count sits near its arrow's quieter end: arrows bunch at a busy node, and cross in the middle.
        along = 0.5 if source.y == target.y else 0.3 if into_hub else 0.7
    path = "M{} C{} {} {}".format(*(f"{x:.0f},{y:.0f}" for x, y in curve))
    return Arrow(edge, path, _point_on(curve, along), stuck)


def _point_on(curve: list[Point], t: float) -> Point:
    weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3)
    x, y = (round(sum(w * point[axis] for w, point in zip(weights, curve, strict=True))) for axis in (0, 1))
    return x, y


def _shorten(name: str) -> str:
    cells = 0
    for end, character in enumerate(name):
        cells += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if cells > _LABEL_CELLS:
            return name[: end - 1] + "…"
    return name

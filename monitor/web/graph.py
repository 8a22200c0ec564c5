"""Lays a transition graph out for drawing as SVG.

Nodes stand in one column, which fits a phone and keeps them in place as the graph grows. Neighbours are joined
directly; other arrows run down the right side or up the left. Those that share a busy node share a trunk, and each
has its count on a branch of its own. So no count overlaps another and no arrow crosses a node.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from monitor.detection import Edge, Graph, Node

WIDTH = 380
NODE_WIDTH = 168
MAX_ARROWS = 64  # More cannot be told apart. The page lists the rest.
_NODE_HEIGHT = 30
_PORT = 17  # From one branch of a node to the next.
_BRANCH = 48  # Room for a count between a node and the nearest trunk.
_LANES = 54
_BEND = 6
_LABEL_CELLS = 21
_MIDDLE = WIDTH // 2


class Box(NamedTuple):
    node: Node
    label: str
    top: int
    height: int
    stuck: bool

    @property
    def y(self) -> int:
        return self.top + self.height // 2


class Arrow(NamedTuple):
    edge: Edge
    path: str
    label_at: tuple[int, int]
    stuck: bool


class Drawing(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int


class _Trunk(NamedTuple):
    side: int  # 1 runs down the right, -1 up the left.
    row: int  # Of the node that its arrows share.
    leaves: bool  # Whether they start there.
    stuck: bool


class _Port(NamedTuple):
    """Where a trunk meets a node."""

    row: int
    trunk: _Trunk


def draw(graph: Graph, cycle: Collection[tuple[Node, Node]]) -> Drawing:
    """`cycle` holds the edges to mark, in the order in which they are travelled."""
    stuck = dict.fromkeys(node for edge in cycle for node in edge if node in graph.nodes)
    rows = {node: row for row, node in enumerate({**stuck, **dict.fromkeys(_grouped(graph))})}
    marked = set(cycle)
    ranked = sorted(graph.edges, key=lambda edge: ((edge.source, edge.target) not in marked, -edge.count))
    ends = {edge: (rows[edge.source], rows[edge.target]) for edge in _worth_drawing(ranked)}
    is_stuck = {edge: (edge.source, edge.target) in marked for edge in ends}
    trunks = _trunks(ends, is_stuck)
    lanes = _lanes(trunks, ends)
    ports: dict[tuple[int, int], list[_Port]] = defaultdict(list)
    for port in dict.fromkeys(_Port(row, trunk) for edge, trunk in trunks.items() for row in ends[edge]):
        ports[port.row, port.trunk.side].append(port)

    boxes, top, joined = [], 8, set(ends.values())
    for node, row in rows.items():
        branches = max(len(ports[row, 1]) + ((row, row) in joined) * 2, len(ports[row, -1]))
        boxes.append(Box(node, _shorten(node.name), top, max(_NODE_HEIGHT, branches * _PORT + 4), node in stuck))
        gap = 10 if not joined & {(row, row + 1), (row + 1, row)} else 56 if len(rows) <= 6 else 28
        top += boxes[-1].height + gap
    heights = _heights(ports, boxes, joined)

    arrows = []
    for edge, (source, target) in ends.items():
        if trunk := trunks.get(edge):
            shape = _around(trunk, lanes[trunk], heights[_Port(source, trunk)], heights[_Port(target, trunk)])
        elif source == target:
            shape = _self_loop(boxes[source].top + _PORT + 2 if ports[source, 1] else boxes[source].y)
        else:
            shape = _direct(boxes[source], boxes[target], is_paired=(target, source) in joined)
        arrows.append(Arrow(edge, *shape, is_stuck[edge]))
    arrows.sort(key=lambda arrow: (arrow.stuck, ends[arrow.edge]))
    return Drawing(boxes, arrows, WIDTH, top)


def _grouped(graph: Graph) -> list[Node]:
    """In order of appearance, but each tool below the agent that first led to it, which keeps arrows short."""
    first_source = {edge.target: edge.source for edge in reversed(graph.edges)}
    group: dict[Node, int] = {}
    for number, node in enumerate(graph.nodes):
        group[node] = group.get(first_source.get(node, node), number) if node.kind == "tool" else number
    return sorted(graph.nodes, key=group.__getitem__)


def _worth_drawing(ranked: list[Edge]) -> list[Edge]:
    """The first edge of every node, so that none looks unvisited, and then the busiest."""
    firsts = {node: edge for edge in reversed(ranked) for node in (edge.source, edge.target)}
    return list(dict.fromkeys([*ranked[: MAX_ARROWS // 3], *firsts.values(), *ranked]))[:MAX_ARROWS]


def _trunks(ends: dict[Edge, tuple[int, int]], is_stuck: dict[Edge, bool]) -> dict[Edge, _Trunk]:
    choices = {}
    for edge, (source, target) in ends.items():
        if abs(source - target) > 1:
            side = 1 if target > source else -1
            choices[edge] = _Trunk(side, source, True, is_stuck[edge]), _Trunk(side, target, False, is_stuck[edge])
    demand = Counter(trunk for pair in choices.values() for trunk in pair)
    return {edge: max(pair, key=demand.__getitem__) for edge, pair in choices.items()}


def _lanes(trunks: dict[Edge, _Trunk], ends: dict[Edge, tuple[int, int]]) -> dict[_Trunk, float]:
    """How far each trunk runs from the nodes: short ones inside, and never two in one lane side by side."""
    reach: dict[_Trunk, set[int]] = defaultdict(set)
    for edge, trunk in trunks.items():
        reach[trunk].update(range(min(ends[edge]), max(ends[edge]) + 1))
    taken: dict[tuple[int, int], set[int]] = defaultdict(set)
    lanes = {}
    for trunk in sorted(reach, key=lambda trunk: len(reach[trunk])):
        lanes[trunk] = next(lane for lane in range(MAX_ARROWS) if not taken[trunk.side, lane] & reach[trunk])
        taken[trunk.side, lanes[trunk]] |= reach[trunk]
    spacing = min(_LANES / max([1, *lanes.values()]), 12)
    return {trunk: _BRANCH + lane * spacing for trunk, lane in lanes.items()}


def _heights(
    ports: dict[tuple[int, int], list[_Port]], boxes: list[Box], joined: set[tuple[int, int]]
) -> dict[_Port, int]:
    heights: dict[_Port, int] = {}
    for (row, side), here in ports.items():
        first = boxes[row].y - (len(here) - 1) * _PORT // 2 + (side == 1 and (row, row) in joined) * _PORT
        # Arrivals come before departures in the direction of travel, so that the two do not cross.
        here.sort(key=lambda port: ((port.trunk.row == port.row) == port.trunk.leaves) * port.trunk.side)
        heights |= {port: first + number * _PORT for number, port in enumerate(here)}
    return heights


def _around(trunk: _Trunk, lane: float, start: int, end: int) -> tuple[str, tuple[int, int]]:
    wall, bend = _MIDDLE + trunk.side * NODE_WIDTH // 2, trunk.side * _BEND
    x = round(wall + trunk.side * lane)
    path = f"M{wall},{start} H{x - bend} q{bend},0 {bend},{bend} V{end - bend} q0,{bend} {-bend},{bend} H{wall}"
    return path, (wall + trunk.side * 27, end if trunk.leaves else start)


def _self_loop(y: int) -> tuple[str, tuple[int, int]]:
    wall = _MIDDLE + NODE_WIDTH // 2
    return f"M{wall},{y - 11} h20 a11,11 0 0 1 0,22 h-20", (wall + 29, y)


def _direct(source: Box, target: Box, *, is_paired: bool) -> tuple[str, tuple[int, int]]:
    down = 1 if target.top > source.top else -1
    x = _MIDDLE + down * 24 * is_paired
    start, end = source.y + down * source.height // 2, target.y - down * target.height // 2
    return f"M{x},{start} V{end}", (x + down * 24, (start + end) // 2)


def _shorten(name: str) -> str:
    """Keeps both ends: the tools of one server often differ only in their last word."""
    if _fitting(name, _LABEL_CELLS) == name:
        return name
    return f"{_fitting(name, _LABEL_CELLS // 2)}…{_fitting(name[::-1], _LABEL_CELLS // 2)[::-1]}"


def _fitting(name: str, cells: float) -> str:
    for end, character in enumerate(name):
        cells -= 2 if unicodedata.east_asian_width(character) in "WF" else 1.25 if character.isupper() else 1
        if cells < 0:
            return name[:end]
    return name

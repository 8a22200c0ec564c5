from itertools import combinations

import pytest

from monitor.detection import Edge, Graph, Node
from monitor.web.graph import NODE_HEIGHT, NODE_WIDTH, draw


@pytest.mark.parametrize("size", [1, 2, 3, 7, 30, 40])
def test_nodes_fit_and_never_overlap(size):
    nodes = [Node("tool", f"tool {number}") for number in range(size)]
    drawing = draw(Graph(nodes, [Edge(a, b, 1) for a in nodes for b in nodes]), [])
    assert len(drawing.boxes) == size
    assert all(NODE_HEIGHT / 2 <= box.y <= drawing.height - NODE_HEIGHT / 2 for box in drawing.boxes)
    assert all(abs(a.x - b.x) > NODE_WIDTH or abs(a.y - b.y) > NODE_HEIGHT for a, b in combinations(drawing.boxes, 2))


def test_only_the_cycles_own_edges_are_marked():
    a, b, c = nodes = [Node("agent", name) for name in "abc"]
    drawing = draw(Graph(nodes, [Edge(a, b, 1), Edge(b, c, 9), Edge(c, b, 9), Edge(b, b, 1)]), [b, c])
    assert {(arrow.edge.source, arrow.edge.target) for arrow in drawing.arrows if arrow.stuck} == {(b, c), (c, b)}

import random
from itertools import combinations

import pytest

from monitor.detection import Edge, Graph, Node
from monitor.web.graph import MAX_ARROWS, NODE_WIDTH, WIDTH, draw


@pytest.mark.parametrize("size", [1, 2, 3, 7, 30, 40])
@pytest.mark.parametrize("density", [0.1, 0.4, 1])
def test_no_node_or_count_overlaps_another(size, density):
    nodes, chance = [Node("tool", f"tool {number}") for number in range(size)], random.Random(size)
    edges = [Edge(a, b, chance.randint(1, 99)) for a in nodes for b in nodes if chance.random() < density]
    drawing = draw(Graph(nodes, edges), [])
    assert len(drawing.boxes) == size
    assert len(drawing.arrows) == min(len(edges), MAX_ARROWS)
    assert all(a.top + a.height < b.top < drawing.height for a, b in combinations(drawing.boxes, 2))
    counts = [arrow.label_at for arrow in drawing.arrows]
    assert all(abs(a[0] - b[0]) >= 38 or abs(a[1] - b[1]) >= 16 for a, b in combinations(counts, 2))
    for x, y in counts:
        is_beside = abs(x - WIDTH / 2) > NODE_WIDTH / 2 + 19
        assert is_beside or not any(box.top - 8 < y < box.top + box.height + 8 for box in drawing.boxes)
    drawn = [arrow.edge for arrow in drawing.arrows]
    assert {n for e in drawn for n in (e.source, e.target)} == {n for e in edges for n in (e.source, e.target)}


def test_only_the_cycles_own_edges_are_marked_and_it_stands_on_top():
    a, b, c = nodes = [Node("agent", name) for name in "abc"]
    drawing = draw(Graph(nodes, [Edge(a, b, 1), Edge(b, c, 9), Edge(c, b, 9), Edge(b, b, 1)]), [(b, c), (c, b)])
    assert {(arrow.edge.source, arrow.edge.target) for arrow in drawing.arrows if arrow.stuck} == {(b, c), (c, b)}
    assert [box.node for box in drawing.boxes] == [b, c, a]


def test_long_names_that_differ_at_the_end_stay_different():
    nodes = [Node("tool", f"mcp__github__repository__{action}") for action in ("read", "write")]
    assert [box.label for box in draw(Graph(nodes, []), []).boxes] == ["mcp__githu…tory__read", "mcp__githu…ory__write"]

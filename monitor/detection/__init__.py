"""Events in, findings out. Nothing here reads Django, a database or a clock.

`progress` asks of each step what it brought, `streak` adds up those that brought nothing,
`kinds` names the loop they make, and `wording` explains it.
"""

from monitor.detection.engine import Engine
from monitor.detection.findings import Finding, Level
from monitor.detection.graph import OTHERS, Edge, Graph, Node, Place, transitions
from monitor.detection.settings import Sensitivity, Settings

__all__ = [
    "OTHERS",
    "Edge",
    "Engine",
    "Finding",
    "Graph",
    "Level",
    "Node",
    "Place",
    "Sensitivity",
    "Settings",
    "transitions",
]

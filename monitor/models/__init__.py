from monitor.models import alert, expiry, report, rollup, rule  # noqa: F401
from monitor.models.analysis import Analysis, Backlog
from monitor.models.audit import AuditEntry
from monitor.models.block import Block
from monitor.models.bulk_halt import BulkHalt
from monitor.models.client import Client
from monitor.models.command import Command
from monitor.models.event import StoredEvent
from monitor.models.finding import Finding
from monitor.models.incident import Incident, IncidentChange, Silence
from monitor.models.key import Key
from monitor.models.liveness import Heartbeat, Listening
from monitor.models.login import LoginAttempt
from monitor.models.outline import OutlineBlock
from monitor.models.pulse import Pulse
from monitor.models.trace import Trace
from monitor.models.workflow import Workflow

__all__ = [
    "Analysis",
    "AuditEntry",
    "Backlog",
    "Block",
    "BulkHalt",
    "Client",
    "Command",
    "Finding",
    "Heartbeat",
    "Incident",
    "IncidentChange",
    "Key",
    "Listening",
    "LoginAttempt",
    "OutlineBlock",
    "Pulse",
    "Silence",
    "StoredEvent",
    "Trace",
    "Workflow",
]

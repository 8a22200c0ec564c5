from monitor.models.alert import Alert, Delivery, Destination
from monitor.models.analysis import Analysis, Backlog, RecentState, SetAside
from monitor.models.audit import AuditEntry
from monitor.models.block import Block
from monitor.models.bulk_halt import BulkHalt
from monitor.models.client import Client
from monitor.models.command import Command
from monitor.models.erasure import ErasedFinding, Erasing, Erasure
from monitor.models.event import EventPartition, EventRow, SharedText, StoredEvent
from monitor.models.expiry import Expiry
from monitor.models.finding import Finding
from monitor.models.identity import Identity
from monitor.models.incident import Incident, IncidentChange, Silence
from monitor.models.judge import JudgeDay, Question
from monitor.models.key import Key
from monitor.models.link import Link
from monitor.models.liveness import Heartbeat, Listening
from monitor.models.login import LoginAttempt
from monitor.models.managed import Managed
from monitor.models.membership import Membership
from monitor.models.outline import OutlineBlock
from monitor.models.project import Project
from monitor.models.pulse import Pulse
from monitor.models.report import MorningReport, ReportChange, ReportDay, ReportRun
from monitor.models.rollup import Baseline, Recount, Rollup, TraceHour
from monitor.models.rule import Automation, Backtest, BacktestHit, Decision, Milestone, Rule
from monitor.models.session import SessionCheck, SessionRun
from monitor.models.settings import ProjectDebt, ProjectSettings
from monitor.models.spend import Charge, Ledger, Tally, Unmetered
from monitor.models.submission import Submission
from monitor.models.trace import Trace
from monitor.models.workflow import Workflow

__all__ = [
    "Alert",
    "Analysis",
    "AuditEntry",
    "Automation",
    "Backlog",
    "Backtest",
    "BacktestHit",
    "Baseline",
    "Block",
    "BulkHalt",
    "Charge",
    "Client",
    "Command",
    "Decision",
    "Delivery",
    "Destination",
    "ErasedFinding",
    "Erasing",
    "Erasure",
    "EventPartition",
    "EventRow",
    "Expiry",
    "Finding",
    "Heartbeat",
    "Identity",
    "Incident",
    "IncidentChange",
    "JudgeDay",
    "Key",
    "Ledger",
    "Link",
    "Listening",
    "LoginAttempt",
    "Managed",
    "Membership",
    "Milestone",
    "MorningReport",
    "OutlineBlock",
    "Project",
    "ProjectDebt",
    "ProjectSettings",
    "Pulse",
    "Question",
    "RecentState",
    "Recount",
    "ReportChange",
    "ReportDay",
    "ReportRun",
    "Rollup",
    "Rule",
    "SessionCheck",
    "SessionRun",
    "SetAside",
    "SharedText",
    "Silence",
    "StoredEvent",
    "Submission",
    "Tally",
    "Trace",
    "TraceHour",
    "Unmetered",
    "Workflow",
]

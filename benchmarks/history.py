"""Fills a database with finished traces, by copying two real ones inside Postgres."""

import secrets
from datetime import timedelta
from typing import Any

import psycopg

EVENTS_EACH = 50
HEALTHY, LOOPING = "original-healthy", "original-looping"
LOOP_EVERY = 20  # Traces.
INCIDENT_EVERY = 1_000
WORKFLOWS = 13

Database = psycopg.Connection[Any]

_COPIES = f"""
    CREATE TEMPORARY TABLE copies ON COMMIT DROP AS
    SELECT nextval(pg_get_serial_sequence('monitor_trace', 'id')) AS id, t.id AS original,
        now() - %(oldest)s + %(span)s * n / %(count)s - t.first_event_at AS shift,
        'workflow-' || CASE WHEN n %% {LOOP_EVERY} = 0 THEN n / {INCIDENT_EVERY} ELSE n END %% {WORKFLOWS} AS workflow,
        'v' || 1 + 2 * n / %(count)s AS version,
        %(label)s::text || '-' || n / {INCIDENT_EVERY} AS incident
    FROM generate_series(0, %(count)s - 1) n
    JOIN monitor_trace t ON t.trace_id = CASE WHEN n %% {LOOP_EVERY} = 0 THEN '{LOOPING}' ELSE '{HEALTHY}' END
    ORDER BY n
"""
_INCIDENTS = """(
    SELECT incident, min(workflow) AS workflow, min(shift) AS shift, max(shift) AS last_shift,
        min(f.incident_id) AS original
    FROM copies JOIN monitor_finding f ON f.trace_id = original WHERE level = 'looping' GROUP BY incident
)"""
_SESSION = "'chat-' || md5((c.id / 5)::text)"
_METADATA = """jsonb_build_object(
    'customer', 'cust-' || c.id % 5000, 'order', c.id, 'region', 'eu-west-1', 'user', left(md5(c.id::text), 12)
)"""
_PART = """(
    SELECT coalesce(max(id), 0) FROM monitor_eventpartition
    WHERE since <= o.received_at + c.shift AND o.received_at + c.shift < until
)"""
_COLUMNS = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s"


def fill(db: Database, events: int, oldest: timedelta, newest: timedelta, kept: int = EVENTS_EACH) -> None:
    """Add so many events, evenly between two ages. The workers then count them into reports and roll-ups.

    Only the first `kept` of each trace are stored.
    """
    terms = {"count": events // EVENTS_EACH, "oldest": oldest, "span": oldest - newest, "label": secrets.token_hex(4)}
    with db.transaction():
        db.execute(_COPIES, terms)
        db.execute("ANALYZE copies")
        described = {"trace_id": "md5(c.id::text)", "workflow": "c.workflow", "version": "c.version"}
        _copy(db, "trace", "o.id", id="c.id", burn="'[]'", metadata=_METADATA, session_id=_SESSION, **described)
        if db.execute(_COLUMNS, ["monitor_eventrow"]).rowcount:
            _copy(db, "eventrow", f"o.position < {kept} AND o.trace_id", trace_id="c.id", part=_PART)
            _copy(db, "sharedtext", trace_id="c.id")
        else:  # The first release's database, for `upgrade`.
            _copy(db, "event", f"o.position < {kept} AND o.trace_id", trace_id="c.id")
        for table in ("analysis", "outline"):
            _copy(db, table, trace_id="c.id")
        over = "o.last_seen_at + c.last_shift"
        about = {"key": "c.incident", "workflow": "c.workflow", "last_seen_at": over, "resolved_at": over}
        _copy(db, "incident", "o.id", _INCIDENTS, **about)
        _copy(db, "finding", trace_id="c.id", incident_id="(SELECT id FROM monitor_incident WHERE key = c.incident)")
        _copy(db, "milestone", trace_id="c.id")
        db.execute("INSERT INTO monitor_recount (trace_id) SELECT id FROM copies")


def _copy(db: Database, table: str, key: str = "o.trace_id", copies: str = "copies", /, **changes: str) -> None:
    """Every time moves with its copy, and a row gets a new `id` unless it is given one."""
    columns = {
        name: f'o."{name}" + c.shift' if kind.startswith("timestamp") else f'o."{name}"'
        for name, kind in db.execute(_COLUMNS, [f"monitor_{table}"])
        if name != "id"
    } | changes
    names = ", ".join(f'"{name}"' for name in columns)
    db.execute(
        f"INSERT INTO monitor_{table} ({names}) SELECT {', '.join(columns.values())} "
        f"FROM {copies} c, LATERAL (SELECT * FROM monitor_{table} o WHERE {key} = c.original OFFSET 0) o"
    )

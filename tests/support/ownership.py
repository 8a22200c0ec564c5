"""Watches every statement sent through Django: who writes which table, and in what order locks are taken."""

import re
import sys

import pytest
from django.db.backends.signals import connection_created

from monitor.core.locks import Lock

_TABLES = {
    "accounts": "auditentry identity key loginattempt membership project submission",
    "actions.settings": "projectsettings",
    "actions.workflows": "workflow",
    "alerts": "alert backupkey delivery destination",
    "analysis": "analysis backlog milestone outline recentstate set_aside",
    "baselines": "baseline recount rollup tracehour",
    "configuration": "managed",
    "control": "block bulkhalt bulkhalt_traces client command heartbeat listening",
    "erasure": "erasing erasure",
    "findings": "erasedfinding finding silence",
    "incidents": "incident incidentchange",
    "ingest": "event eventpartition eventrow sharedtext link projectdebt trace",
    "judge": "judgeday question",
    "liveness.pulses": "pulse",
    "reports": "morningreport reportchange reportday reportrun",
    "retention": "expiry",
    "sessions": "sessioncheck sessionrun",
    "rules": "automation backtest backtesthit charge decision ledger rule tally unmetered",
}
OWNERS = {f"monitor_{table}": f"monitor.{owner}" for owner, tables in _TABLES.items() for table in tables.split()}

# A partition counts as its table.
_WRITE = re.compile(r'\b(?:INSERT INTO|UPDATE|DELETE FROM|COPY)\s+"?(monitor_\w*[a-z])')
_LOCK = re.compile(r"pg_advisory_xact_lock\((\d+), (\d+)\)")
_PLUMBING = ("monitor.core.sql", "monitor.core.locks", "monitor.core.mentions")
_faults = []


def trespasses(statement, module):
    """The tables that it writes and that this module does not own."""
    return {table for table in _WRITE.findall(statement) if not f"{module}.".startswith(f"{OWNERS.get(table)}.")}


def _watch(execute, statement, parameters, many, context):
    if isinstance(statement, str):
        if _WRITE.search(statement) and (module := _writer()):
            _faults.extend(f"{module} writes {table}" for table in trespasses(statement, module))
        _check_order(statement, context["connection"])
    return execute(statement, parameters, many, context)


def _writer():
    """None for a test's own set-up, a migration, and rows that go with the one that is deleted."""
    frame, in_cascade = sys._getframe(), False
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__", "")
        in_cascade |= module == "django.db.models.deletion" and len(_models_in(frame.f_locals.get("self"))) > 1
        if module.startswith(("monitor.migrations", "tests.")) and module != __name__:
            return None
        if module.startswith(("monitor.", "api.")) and module not in _PLUMBING:
            return None if in_cascade else module
    return None


def _models_in(collector):
    changed = [*collector.data, *(rows.model for rows in collector.fast_deletes)]
    return {*changed, *(field.model for field, _ in collector.field_updates)}


def _check_order(statement, connection):
    held = vars(connection).setdefault("advisory_locks", [])
    is_tests_own = connection.in_atomic_block and connection.atomic_blocks[0]._from_testcase  # It keeps every lock.
    if is_tests_own or connection.connection.info.transaction_status.name == "IDLE":
        held.clear()
    if found := _LOCK.search(statement):
        lock = Lock(int(found[1]) & 0xFF), int(found[2])
        if lock not in held and held and lock < max(held):
            _faults.append(f"{lock[0].name} is taken after {max(held)[0].name}")
        held.append(lock)


def _attach(connection, **_):
    if _watch not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _watch)


connection_created.connect(_attach)


@pytest.fixture(autouse=True)
def ownership_faults():
    """A list, and no exception on the spot, which the product might catch and log."""
    _faults.clear()
    yield _faults
    assert sorted(set(_faults)) == []

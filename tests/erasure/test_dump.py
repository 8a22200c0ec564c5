"""A customer touches everything that can hold their words. After their erasure, a dump of the database has none.

A new table that can hold text fails here until `use_everything` puts the customer into it, or `NEVER_THEIRS` says why
nothing could.
"""

import asyncio
import re
import subprocess
from collections import defaultdict
from datetime import timedelta

import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.db import connection
from django.test import Client
from django.utils import timezone

from loopwatch.environment import JudgeSettings
from loopwatch.stack import download
from loopwatch.stack.supervisor import Supervisor
from monitor import pipeline, tasks
from monitor.accounts.roles import Role
from monitor.actions import commands, erasure, incidents
from monitor.actions import sessions as session_actions
from monitor.alerts import outbox
from monitor.control import blocks, bulk, commanding
from monitor.core import db
from monitor.erasure import batches
from monitor.ingest import links
from monitor.models import Destination, Erasure, Finding, SessionCheck, Trace
from monitor.models.block import Target
from monitor.models.erasure import Customer
from monitor.queries import sessions
from monitor.rules import editing, enforcement
from tests.sessions import runs
from tests.support import rules
from tests.support.destinations import Receiver, deliver, destination
from tests.support.erasure import finish, start
from tests.support.events import end, message, model_call
from tests.support.exports import joined
from tests.support.incidents import analysed
from tests.support.ingest import store
from tests.support.judge import Judge, says
from tests.support.people import PASSWORD, audit_lines, person
from tests.support.projects import PROJECT, by

pytestmark = pytest.mark.django_db(transaction=True)

NAME, SESSION, SAID = "zebrafish", "okapi-chat", "narwhal"  # Who they are, their session, and a word of theirs.
THEIRS = re.compile(f"{NAME}|okapi|{SAID}", re.IGNORECASE)
OTHERS = "wombat"
ADA = by("ada")

NEVER_THEIRS = {
    "People and their access": """
        auth_group auth_permission auth_user django_content_type django_migrations monitor_key monitor_loginattempt
        monitor_backupkey monitor_identity monitor_project
    """,
    "Settings, which name workflows": """
        monitor_automation monitor_destination monitor_managed monitor_projectsettings monitor_rule monitor_workflow
    """,
    "Figures, with workflows, statuses and kinds": """
        monitor_backtest monitor_backtesthit monitor_baseline monitor_erasedfinding monitor_milestone monitor_reportday
        monitor_reportrun monitor_rollup monitor_tracehour
    """,
    "Loopwatch's own words": "monitor_judgeday monitor_pulse monitor_question monitor_set_aside",
    "An agent's process, which serves any customer": "monitor_client",
    "Hashes": "django_session monitor_outline",
    "Encrypted under a form that is stored nowhere, and gone in five minutes": "monitor_submission",
}
ONLY_WHILE_ERASING = {"monitor_erasure", "monitor_erasing"}

_CAN_HOLD_TEXT = """
    SELECT DISTINCT table_name FROM information_schema.columns WHERE table_schema = 'public'
    AND NOT starts_with(table_name, 'monitor_eventrow') AND ltrim(udt_name, '_')
        NOT IN ('int2', 'int4', 'int8', 'float8', 'bool', 'timestamptz', 'date', 'interval', 'uuid')
"""
_ROWS = re.compile(r"^COPY public\.(\w+) .*?\n(.*?)^\\\.$", re.DOTALL | re.MULTILINE)


def dump(url):
    """Each table's text, with bytes and logins' sessions made readable. What is in no table is under `schema`."""
    program = download.binaries(Supervisor()) / "pg_dump"
    whole = subprocess.run([program, url], check=True, capture_output=True, text=True).stdout
    tables = defaultdict(str, _ROWS.findall(whole), schema=_ROWS.sub("", whole))
    tables["monitor_event"] = tables.pop("monitor_eventrow_0")
    for table, rows in tables.items():
        tables[table] += " ".join(bytes.fromhex(one).decode("latin-1") for one in re.findall(r"\\\\x([0-9a-f]+)", rows))
    logins = [row.split("\t")[1] for row in tables["django_session"].splitlines()]
    tables["django_session"] += str([SessionStore().decode(login) for login in logins])
    return tables


def holding(tables):
    return {table: THEIRS.findall(rows) for table, rows in tables.items() if THEIRS.search(rows)}


def named(trace_id, **fields):
    return start(trace_id, NAME, session_id=SESSION, **fields)


def use_everything(settings, receiver):
    destination(receiver, level=Destination.Level.ALL, gets_report=True)
    cap = {"trigger": "cost", "usd": 0.1, "action": "warn"}
    caps = [rules.enforced(**cap | more) for more in ({}, {"per": "session"})]
    caps += [
        rules.enforced(**cap | {"usd": 50, "action": "halt"}, per="metadata", metadata_key="customer", period="month")
    ]
    forgotten = rules.enforced(**cap, per="metadata", metadata_key="customer", period="month")
    pausing = rules.enforced(action="pause")

    words = {"args": {"name": SAID}, "error": f"no {SAID} here"}
    with Judge(says("stuck", f"It keeps asking for {SAID}.")) as judge:
        settings.JUDGE = JudgeSettings(judge.environ["LOOPWATCH_JUDGE_URL"], "gpt-4o", "", 30, 15, 6, 1000)
        alone = analysed(named(SESSION), *rules.laps(SESSION, tool=f"{SAID}_lookup", agent=SAID, **words))
        tasks.judge()
        settings.JUDGE = None
    sharing = analysed(start(f"{NAME}-2", NAME), *rules.laps(f"{NAME}-2", **words))
    other = analysed(start("other", OTHERS), message("other", OTHERS), *rules.laps("other", error=f"no {OTHERS} here"))
    child = message(f"{SESSION}:helper", SAID, parent_trace_id=SESSION, prompt_hash=SAID)
    analysed(child, message("grandchild", SAID, parent_trace_id=child["trace_id"]), end(child["trace_id"]))
    analysed(model_call("grandchild", agent=SAID))  # A second turn leaves a recent state.
    for n in range(6):
        analysed(
            *runs.run(f"retry-{n}", [runs.call(f"{SAID}_pay", error="refused"), runs.ends("failed", SAID)], SESSION)
        )
    SessionCheck.objects.update(due_at=timezone.now())
    pipeline.check_sessions(PROJECT, 60)
    assert Finding.objects.filter(source="session").exists() and Finding.objects.filter(judge__isnull=False).exists()
    store({"trace_id": SESSION, "kind": "wait", "on": "tool", "tool": SAID, "call_id": SAID})
    asyncio.run(_link(SESSION))
    enforcement.sweep(PROJECT)
    deliver()

    own, shared = (trace.findings.get(source="engine").incident for trace in (alone, sharing))
    assert other.findings.get().incident == shared
    outbox.queue_report(PROJECT, "day", "Loop report", f"- New: {own.title} (shop)", "/reports/", {})
    commanding.steer(ADA, alone, f"Leave {SAID} alone")
    commanding.steer(ADA, other, f"Do not do as for {NAME.upper()}.")
    incidents.dismiss(
        ADA, alone.findings.get(source="engine").pk, f"{SAID} is slow", timezone.now() + timedelta(days=1)
    )
    incidents.resolve(ADA, shared.pk, f"Only {NAME} had it, in {SESSION}.")
    deliver()
    incidents.dismiss(ADA, other.findings.get().pk, f"Unlike {NAME}’s", timezone.now() + timedelta(days=1))
    bulk.halt(ADA, [sharing.pk, other.pk], f"Because of {NAME}")
    session_actions.halt(ADA, sessions.by_id(PROJECT, SESSION), timedelta(hours=1), f"{SAID} again")
    commands.block(ADA, Target(metadata_key="customer", metadata_value=NAME), timedelta(hours=1), SAID)
    commands.block(ADA, Target("shop", "", ""), timedelta(hours=1), f"It floods {NAME}")
    store(named("refused"), model_call("refused", cost_usd=60), end("refused", "halted"))
    pipeline.analyse(60)
    enforcement.sweep(PROJECT)
    deliver()
    for rule in (*caps, pausing):
        rules.backtested(rule)
    editing.remove(ADA, forgotten.pk)
    for customer in (Customer("customer", NAME), Customer("", SESSION)):
        joined(erasure.export(ADA, customer).chunks)
    person("bob", Role.VIEWER)
    assert Client().post(f"/login/?next=/sessions/{SESSION}/", {"username": "bob", "password": PASSWORD}).url
    pipeline.roll_up()
    pipeline.report()
    store(*[message(SESSION, f"{SAID}, not analysed yet. " * 10)] * 3)
    Trace.objects.filter(pk=alone.pk).update(span_memory=SAID, twins=SAID)


async def _link(trace_id):
    """As the gateway would. Its own tests erase a real conversation."""
    link = links.Link(
        id="a", project_id=PROJECT.pk, trace_id=trace_id, mark="m", calls=f'["{SAID}"]', at=timezone.now()
    )
    async with await db.connect() as connection:
        await links.write(connection, [link])


@pytest.mark.parametrize("traces_per_batch", [1, 50])
def test_no_word_of_an_erased_customer_is_in_a_dump(settings, admin_client, monkeypatch, caplog, traces_per_batch):
    monkeypatch.setattr(batches, "TRACES_PER_BATCH", traces_per_batch)
    with Receiver() as receiver:
        use_everything(settings, receiver)
        with connection.cursor() as db:
            db.execute(_CAN_HOLD_TEXT)
            can_hold = {table for (table,) in db}
        excused = set(" ".join(NEVER_THEIRS.values()).split()) | ONLY_WHILE_ERASING
        assert set(holding(dump(settings.DATABASE_URL))) == can_hold - excused
        assert excused <= can_hold

        order = {"reason": f"{NAME} asked, ticket 12", "csrfmiddlewaretoken": "x"}
        admin_client.post(f"/erasures/new/?metadata_key=customer&metadata_value={NAME}", order)
        finish()
        assert set(holding(dump(settings.DATABASE_URL))) >= ONLY_WHILE_ERASING
        going_on = [SESSION, f"{NAME}-2", "grandchild"]
        analysed(*(message(one, SAID, session_id=SESSION if one == SESSION else None) for one in going_on))
        analysed(message("late child", SAID, parent_trace_id=SESSION), end("late child"))
        analysed(*(end(one, "halted", error=SAID) for one in going_on))
        finish()
        for block in PROJECT.blocks.in_force().filter(pk__in=Erasure.objects.get().block_pks):
            blocks.lift(ADA, block, f"{SAID} is over")
        finish()
        for chore in (pipeline.keep_time, deliver, pipeline.roll_up, pipeline.report):
            chore()

    after = dump(settings.DATABASE_URL)
    assert Erasure.objects.get().finished_at
    assert holding(after) == {}
    assert OTHERS in after["monitor_event"] and OTHERS in after["monitor_tally"]
    assert "admin erased 11 traces of one “customer” ((erased) asked, ticket 12)" in audit_lines()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    pages = ["/", "/traces/", "/reports/", "/incidents/", "/silences/", "/audit/", "/alerts/", "/blocks/", "/erasures/"]
    for one in (*PROJECT.rules, *PROJECT.traces, *PROJECT.incidents):
        pages.append(one.get_absolute_url())
    for path in [*pages, *PROJECT.audit_entries.exclude(link="").values_list("link", flat=True).distinct()]:
        answer = admin_client.get(path)
        assert (answer.status_code == 200 or "/rules/" in path) and not THEIRS.search(answer.text), path


def test_a_new_table_that_keeps_their_text_is_noticed(settings):
    with connection.cursor() as db:
        db.execute(f"CREATE TABLE monitor_novelty AS SELECT '{SAID}'::bytea AS said")
        try:
            db.execute(_CAN_HOLD_TEXT)
            assert ("monitor_novelty",) in db.fetchall()
            assert holding(dump(settings.DATABASE_URL)) == {"monitor_novelty": [SAID]}
        finally:
            db.execute("DROP TABLE monitor_novelty")

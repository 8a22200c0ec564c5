"""A little of everything that Loopwatch stores, made through its own functions. The dumps are of this."""

import asyncio
from datetime import timedelta

from django.contrib.auth.models import User
from django.test import Client, override_settings
from django.utils import timezone

from loopwatch.environment import JudgeSettings
from loopwatch.sign_on import Grant, Provider
from monitor import pipeline, tasks
from monitor.accounts import people, sign_on, submissions, throttle
from monitor.accounts.claims import Claims
from monitor.accounts.roles import Role
from monitor.actions import erasure, settings, workflows
from monitor.actions import incidents as incident_actions
from monitor.analysis import set_aside
from monitor.baselines import rollups
from monitor.configuration import applying
from monitor.control import blocks, bulk, commanding, heartbeats
from monitor.core import db
from monitor.core.clients import ClientInfo
from monitor.ingest import debts, links, partitions
from monitor.liveness import pulses
from monitor.models import Destination, Key, MorningReport
from monitor.models.block import Target
from monitor.models.erasure import Customer
from monitor.models.trace import DEMO_ENVIRONMENT
from monitor.reports import days
from monitor.rules import enforcement, metering
from tests.support import destinations, rules
from tests.support.events import end, message, model_call
from tests.support.incidents import loop
from tests.support.ingest import store
from tests.support.judge import Judge, says
from tests.support.projects import PROJECT, by

PASSWORD = "the password of the sample"
KEYS = {"agent": "the-agent-key-of-the-sample", "operator": "the-operator-key-of-the-sample"}
SECRET_KEY = "the secret key of the sample"
TEXT = "Wo ist mein Paket? 订单 📦"


@override_settings(SECRET_KEY=SECRET_KEY)
def make():
    admin = User.objects.create_superuser("admin", password=PASSWORD)
    people.add(admin, "operator", PASSWORD, people.Access(False, {PROJECT: Role.OPERATOR}))
    provider = Provider(
        "https://login.example.com", "loopwatch", "", (Grant("staff", "*", "viewer"),), "groups", (), 12
    )
    sign_on.admit(Claims(provider.issuer, "1", "viewer@example.com", "", frozenset(["staff"])), provider)
    Client().force_login(admin)
    throttle.count_attempt("admin", "127.0.0.1", "")
    submissions.Record("a form").keep(b"its answer")
    for kind, secret in KEYS.items():
        Key.objects.create(project=PROJECT, name=kind, kind=kind, digest=Key.hash(secret), created_by="admin")
    workflows.configure(by("admin"), "shop", {"polling_tools": ["status"]})
    for name, budget in {"mail": {"budget_tokens": 200_000}, "bank": {"budget_usd": 2.0}}.items():
        workflows.configure(by("admin"), name, {"budget_multiple": None, **budget})
    settings.configure(by("admin"), {"mask": ["cards"], "retention_days": 0, "events_per_second": 10_000})
    settings.change_prices(by("admin"), [settings.clean_price({"model": "house-*", "input": 1, "output": 2})])
    applying.apply("admin", "projects: {default: {settings: {halts_per_minute: 5}}}", {}, "loopwatch.yaml")
    rule = rules.enforced(action="steer", text="Try another way.")

    with destinations.Receiver() as receiver:
        destinations.destination(receiver, level=Destination.Level.ALL)
        destinations.destination(receiver, "pagerduty", environments=["ci"])
        store(message("looping", TEXT, workflow="shop", id="first"), client=ClientInfo("process", "host", 7))
        looping = rules.feed(rules.laps("looping"))
        destinations.deliver()
    incident_actions.take(by("operator"), looping.findings.get().incident_id)
    incident_actions.dismiss(by("operator"), _judged_loop().pk, "Meant.", timezone.now() + timedelta(days=1))
    halted = store(message("halted", workflow="shop"), message("child", parent_trace_id="halted"))
    bulk.halt(by("operator"), [halted.pk], "Enough.")
    rules.feed([end("halted", "halted")])
    commanding.pause(by("operator"), store(message("paused")))
    blocks.block(by("operator"), Target("mail", "", ""), timedelta(days=1), "A bad deploy.")
    blocks.block(by("operator"), Target(session_id="job", metadata_key="customer", metadata_value="acme"), timedelta(1))
    store(message("first try", session_id="nightly"), end("first try", "failed", error="No route."))
    pipeline.analyse(60)
    for _ in ("a lasting state", "a recent one"):
        store(model_call("two turns"))
        pipeline.analyse(60)
    pipeline.check_sessions(PROJECT)
    set_aside.record_rule_failure(halted.pk, 0, ValueError())
    asyncio.run(_poll())

    rules.feed(
        [
            {"trace_id": "erased", "kind": "start", "session_id": "forgotten"},
            *rules.laps("erased", workflow="post", environment=DEMO_ENVIRONMENT),  # Which the report leaves out.
        ]
    )
    erasure.erase_customer(by("admin"), Customer("", "forgotten"), "Ticket 12.")

    rules.backtested(rule)
    rules.dry(workflow="sh*", wildcard=True, trigger="cost", usd=0.5, per="workflow", unpriced_usd_per_million=10)
    enforcement.sweep(PROJECT)
    metering.note(PROJECT, [looping.pk])
    rollups.keep_up()
    pipeline.watch_fleet(PROJECT, timezone.now())
    days.keep_up()
    MorningReport.objects.create(project=PROJECT, day=timezone.localdate() - timedelta(days=1))
    pulses.record("worker")
    partitions.admit(PROJECT.pk, timezone.now(), timezone.now() + timedelta(hours=1))
    store(message("not yet analysed", session_id="nightly"))
    store(*[message("paused", TEXT * 10)] * 3)


def _judged_loop():
    with Judge(says("stuck")) as judge:
        chosen = JudgeSettings(judge.environ["LOOPWATCH_JUDGE_URL"], "gpt-4o", "", 30, 15, 6, 1000)
        with override_settings(JUDGE=chosen):
            finding = loop("harmless", tool="status_page")
            tasks.judge()
    return finding


async def _poll():
    async with await db.connect() as connection:
        await heartbeats.tick(connection)
        await debts.add_to_project(connection, PROJECT.pk, 10_000, 5)
        await heartbeats.hear(connection, [heartbeats.Heard(PROJECT.pk, None, ["paused"])])
        link = links.Link(id="call", project_id=PROJECT.pk, trace_id="paused", mark="digest", at=timezone.now())
        await links.write(connection, [link])

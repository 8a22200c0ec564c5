"""What a release stored opens whole in every later one. `dumps/` has a backup of `sample` for each, never edited."""

import os
import secrets
import subprocess
from pathlib import Path

import psycopg
import pytest
from django.conf import settings as django_settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from playwright.sync_api import expect
from psycopg.types.json import Jsonb

from loopwatch.encryption import derive_key
from loopwatch.stack import download
from loopwatch.stack.supervisor import Supervisor
from monitor.models import encrypted
from monitor.models.trace import DEMO_ENVIRONMENT
from tests.promises import sample
from tests.support.browser import logged_in_page
from tests.support.destinations import SECRET, Receiver, settings_for
from tests.support.events import failing_calls, message
from tests.support.stack import MANAGE
from tests.support.waiting import until

FOLDER = Path(__file__).with_name("dumps")
UNUSED = {"auth_group", "auth_group_permissions", "auth_user_groups", "auth_user_user_permissions"}  # Django's.
UNUSED |= {"monitor_backupkey"}  # It has rows only in what `backup` writes.
ENCRYPTED = {"monitor_destination": "settings", "monitor_alert": "sent_with"}


def tool(name, *arguments):
    subprocess.run([download.binaries(Supervisor()) / name, "--no-owner", "--no-acl", *arguments], check=True)


def rows_by_table(url):
    with psycopg.connect(url) as db:
        listed = db.execute("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")
        tables = {name for (name,) in listed}
        return {name: [row for (row,) in db.execute(f"SELECT to_jsonb(t) FROM {name} t")] for name in tables - UNUSED}


@pytest.mark.django_db(transaction=True)
def test_the_sample_uses_every_table_and_the_newest_migration_has_a_dump(settings, request):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
    sample.make()
    assert [name for name, rows in rows_by_table(settings.DATABASE_URL).items() if not rows] == []
    [(_, newest)] = MigrationLoader(connection).graph.leaf_nodes("monitor")
    dump = FOLDER / f"{newest[:4]}.dump"
    if request.config.getoption("--record") and not dump.exists():
        tool("pg_dump", "--format=custom", f"--file={dump}", settings.DATABASE_URL)
    assert dump.exists(), "Record it with: scripts/test tests/promises --record"


@pytest.fixture(params=sorted(FOLDER.glob("*.dump")), ids=lambda dump: dump.stem)
def restored(request, services):
    postgres, name = django_settings.TEST_POSTGRES, f"restored_{secrets.token_hex(6)}"
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    tool("pg_restore", "--single-transaction", f"--dbname={postgres.url(name)}", request.param)
    return postgres.url(name)


def decrypted(tables):
    for table, column in ENCRYPTED.items():
        for row in tables[table]:
            row[column] = row[column] and encrypted.decrypt(row[column], [derive_key(sample.SECRET_KEY)])
    return tables


def as_migrated(tables):
    """Where migrations have moved values on purpose."""
    findings = {(row["trace_id"], row["key"]): row["id"] for row in tables["monitor_finding"]}
    for row in tables["monitor_decision"] + tables["monitor_backtesthit"]:
        for holder in (row, row.get("watch") or {}):
            if "finding_key" in holder:
                holder["finding_pk"] = findings.get((row["trace_id"], holder.pop("finding_key")))
    return tables


def test_migrating_keeps_every_value_and_leaves_no_secret_readable(restored):
    before = decrypted(rows_by_table(restored))
    assert all(before.values())
    assert SECRET in str(before)
    variables = {"DATABASE_URL": restored, "LOOPWATCH_SECRET_KEY": sample.SECRET_KEY}
    subprocess.run([*MANAGE, "migrate"], env=os.environ | variables, check=True)
    after = rows_by_table(restored)
    assert SECRET not in str(after)
    after = decrypted(after)
    for table, rows in as_migrated(before).items():
        assert [row for row in rows if not any(row.items() <= new.items() for new in after[table])] == [], table


@pytest.mark.parametrize("restored", [FOLDER / "0002.dump"], indirect=True)
def test_everyone_keeps_their_role_in_the_project_default(restored):
    with psycopg.connect(restored, autocommit=True) as db:
        db.execute(
            "INSERT INTO auth_user (username, password, first_name, last_name, email, is_superuser, is_staff,"
            " is_active, date_joined) VALUES ('viewer', '', '', '', '', false, false, false, now())"
        )
        subprocess.run([*MANAGE, "migrate"], env=os.environ | {"DATABASE_URL": restored}, check=True)
        roles = db.execute(
            "SELECT username, is_superuser, project_id, role FROM auth_user u"
            " LEFT JOIN monitor_membership ON user_id = u.id ORDER BY username"
        )
        assert roles.fetchall() == [("admin", True, None, None), ("operator", False, 1, 1), ("viewer", False, 1, 0)]


@pytest.mark.parametrize("restored", [FOLDER / "0002.dump"], indirect=True)
def test_a_findings_source_is_read_from_its_key_and_its_rule_still_names_it(restored):
    with psycopg.connect(restored, autocommit=True) as db:
        for trace_id, key in {"looping": -4, "harmless": -(2**62)}.items():
            its = "trace_id = (SELECT id FROM monitor_trace WHERE trace_id = %s)"
            db.execute(f"UPDATE monitor_finding SET key = %s WHERE {its}", [key, trace_id])
            change = "finding_key = %s, watch = watch || %s"
            db.execute(
                f"UPDATE monitor_decision SET {change} WHERE {its}", [key, Jsonb({"finding_key": key}), trace_id]
            )
        subprocess.run([*MANAGE, "migrate"], env=os.environ | {"DATABASE_URL": restored}, check=True)
        named = db.execute(
            "SELECT source, key FROM monitor_finding f JOIN monitor_decision d USING (trace_id)"
            " WHERE f.id = finding_pk AND f.id = (watch -> 'finding_pk')::bigint ORDER BY source"
        )
        assert named.fetchall() == [("budget", 0), ("wait", 3)]


@pytest.mark.parametrize("restored", [FOLDER / "0002.dump"], indirect=True)
def test_migrating_beside_a_writer_deadlocks_neither(restored):
    waiting = "SELECT FROM pg_locks WHERE relation = 'monitor_trace'::regclass AND NOT granted"
    with psycopg.connect(restored) as writer:
        writer.execute("LOCK monitor_trace IN ROW EXCLUSIVE MODE")
        with subprocess.Popen([*MANAGE, "migrate"], env=os.environ | {"DATABASE_URL": restored}) as migration:
            try:
                until(lambda: writer.execute(waiting).rowcount, timeout=60)
                writer.execute("LOCK monitor_command, monitor_finding, monitor_client IN ROW EXCLUSIVE MODE")
            finally:
                writer.rollback()
    assert migration.returncode == 0


def test_loopwatch_reads_it_all_and_goes_on_from_there(restored, make_stack, browser):
    with Receiver() as receiver:
        with psycopg.connect(restored) as db:  # Its own receiver is long gone.
            moved = Jsonb(settings_for("webhook", receiver.server_port))
            db.execute("UPDATE monitor_destination SET settings = %s WHERE kind = 'webhook'", [moved])
            db.execute("UPDATE monitor_destination SET level = 'none' WHERE kind <> 'webhook'")
        keys = {f"LOOPWATCH_INIT_{kind.upper()}_KEY": None for kind in sample.KEYS}
        keys["LOOPWATCH_SECRET_KEY"] = sample.SECRET_KEY
        stack = make_stack(environ={"DATABASE_URL": restored, "LOOPWATCH_RETENTION_DAYS": "0", **keys})
        stack.password, stack.agent_key, stack.operator_key = sample.PASSWORD, *sample.KEYS.values()

        looping = stack.trace("looping")
        assert (looping["events"], looping["input_tokens"], looping["cost_usd"]) == (17, 8000, pytest.approx(0.8))
        assert [(finding["kind"], finding["level"]) for finding in looping["findings"]] == [("error_retry", "looping")]
        assert [steer["text"] for steer in looping["steers"]] == ["Try another way."]
        assert stack.trace("harmless")["findings"][0]["dismissed"]["reason"] == "Meant."
        assert [(due["action"], due["text"]) for due in stack.poll(traces=["child"])["commands"]] == [
            ("halt", "Enough.")
        ]
        assert stack.send(message("looping", id="first"), *failing_calls("looping"))["duplicates"] == 1
        until(lambda: stack.trace("looping")["analysed"] == 25 and stack.trace("not yet analysed")["analysed"] == 1)
        assert len(stack.trace("looping")["findings"]) == 1

        with psycopg.connect(restored) as db:
            [(day, incident, rule, halt, roots)] = db.execute(
                "SELECT (SELECT min(day) FROM monitor_reportday), (SELECT min(id) FROM monitor_incident),"
                " (SELECT min(id) FROM monitor_rule), (SELECT min(id) FROM monitor_bulkhalt),"
                " (SELECT count(*) FROM monitor_trace WHERE parent_trace_id = '' AND environment <> %s)",
                [DEMO_ENVIRONMENT],
            )
        report = stack.request("GET", f"/api/v1/reports/daily?date={day}", stack.operator_key).json()
        assert (report["traces"], report["looping"], report["halted"]) == (roots, 1, 1) and roots >= 5
        with logged_in_page(browser, stack) as page:
            menu = page.locator("header a").evaluate_all("links => links.map(link => link.pathname)")
            for path in (*menu, f"/incidents/{incident}/", f"/rules/{rule}/", f"/halts/{halt}/", "/traces/looping/"):
                assert page.goto(path).status == 200, path
            expect(page.locator("#steps")).to_contain_text(sample.TEXT)
        stack.stop()
    assert "Traceback" not in stack.output

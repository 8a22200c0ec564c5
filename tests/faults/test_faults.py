"""Each part fails under load. `load.verify` then checks every acknowledged event, every finding and every halt.

One file, so that one stack serves them all.
"""

import json
import os
import re
import resource
import socket
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import product

import kombu
import psutil
import psycopg
import pytest
import redis
import urllib3
from playwright.sync_api import expect

import loopwatch_sdk as loopwatch
from loopwatch.stack import parts
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.process import Process, Program
from loopwatch_sdk import _client, _outbox
from tests.faults import harm
from tests.faults.load import PATIENCE, Load, query
from tests.formats.otlp.spans import span
from tests.stack.checks import alive
from tests.support.destinations import SECRET
from tests.support.events import failing_calls, message, new_id
from tests.support.stack import ROOT
from tests.support.waiting import until

OPEN_FILES = 256


def is_healthy(stack):
    with suppress(urllib3.exceptions.HTTPError):
        return stack.request("GET", "/healthz").status == 200
    return False


@pytest.fixture(scope="module")
def stack(make_module_stack):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return make_module_stack(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, hard)))


@pytest.fixture
def load(stack):
    until(lambda: is_healthy(stack), PATIENCE)
    with closing(Load(stack)) as load:
        load.wait_for_progress()
        yield load


def assert_sweeps_resume(stack):
    """A sweep goes from the scheduler through the broker to a worker, and likewise a chore."""
    [now] = query(stack, "SELECT now() AS at")
    pulses = "SELECT FROM monitor_pulse WHERE part IN ('worker', 'chores') AND at > %s"
    until(lambda: len(query(stack, pulses, now["at"])) == 2, PATIENCE)


@pytest.mark.parametrize("name", ["web", "scheduler", "postgres", "broker"])
def test_a_process_is_killed(stack, load, name):
    pid = stack.pid_of(name)
    psutil.Process(pid).kill()  # It alone: Postgres's own children have to notice.
    until(lambda: stack.pid_of(name) != pid, PATIENCE)
    load.verify()
    assert_sweeps_resume(stack)


@pytest.mark.parametrize("whole", [False, True], ids=["one of its processes", "all of it"])
def test_a_worker_is_killed_in_mid_task(stack, load, whole):
    with harm.worker_in_mid_task(stack) as busy:
        harm.kill(harm.family(stack, "worker") if whole else [busy])
    load.verify()


def test_everything_is_killed_at_once(stack, load):
    harm.kill_everything(stack)
    stack.start()
    load.verify()


def test_the_broker_freezes(stack, load):
    with harm.frozen(stack.pid_of("broker")):
        # For longer than its clients wait, so that each has to give up and connect again.
        until(lambda: not query(stack, "SELECT FROM monitor_pulse WHERE at > now() - interval '8 s'"), PATIENCE)
        load.wait_for_progress()
        assert stack.request("GET", "/healthz").json()["failing"] == ["broker"]
        assert stack.request("GET", "/readyz").status == 200
    load.verify()
    assert_sweeps_resume(stack)


def test_a_worker_that_took_a_task_as_the_broker_froze_can_take_the_next(stack, settings):
    options = settings.CELERY_BROKER_TRANSPORT_OPTIONS
    with kombu.Connection(stack.redis_url, transport_options=options) as broker, broker.SimpleQueue("spare") as queue:
        queue.consumer.qos(prefetch_count=1)
        queue.put("task")
        task = queue.get(timeout=PATIENCE)
        with harm.frozen(stack.pid_of("broker")), suppress(redis.TimeoutError):  # Celery only logs this.
            task.ack()
        assert queue.channel.qos.can_consume()


def test_the_broker_is_flushed_with_tasks_waiting(stack, load):
    with redis.Redis.from_url(stack.redis_url) as broker:
        with ExitStack() as workers:
            for process in harm.family(stack, "worker"):
                workers.enter_context(harm.frozen(process.pid))
            until(lambda: broker.llen("analysis"))
            broker.flushall()
        for _ in range(2):
            load.wait_for_progress()
            broker.flushall()
    load.verify()
    assert_sweeps_resume(stack)


def test_a_web_process_that_freezes_inside_a_halt_lets_go_of_the_others(stack, load):
    lock = "SELECT pg_advisory_xact_lock(hashtext('loopwatch.commands'))"
    trace = new_id()
    stack.send(message(trace))
    with ThreadPoolExecutor() as operator, psycopg.connect(stack.database_url) as db:
        db.execute(lock)
        operator.submit(stack.request, "POST", f"/api/v1/traces/{trace}/halt", stack.operator_key, {})
        until(lambda: query(stack, "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        with harm.frozen(harm.control(stack).pid):
            db.commit()  # The frozen process is next in line.
            db.execute(f"SET lock_timeout = '{PATIENCE}s'")
            db.execute(lock)
            db.commit()
    stack.act(trace, "halt")
    assert [command["action"] for command in stack.poll(traces=[trace])["commands"]] == ["halt"]
    load.verify()


def test_a_halt_is_recorded_and_delivered_while_ingest_and_the_pages_are_frozen(stack):
    trace = new_id()
    stack.send(message(trace))

    def post(path, key, body):  # On a new connection: an idle one may be the frozen process's.
        with urllib3.PoolManager(timeout=PATIENCE, retries=False) as http:
            return http.request("POST", stack.url + path, json=body, headers={"Authorization": f"Bearer {key}"})

    with harm.frozen(stack.pid_of("web")), ThreadPoolExecutor() as agent:
        poll = agent.submit(post, "/api/v1/control", stack.agent_key, {"traces": [trace], "wait": 50})
        assert post(f"/api/v1/traces/{trace}/halt", stack.operator_key, {}).status == 200
        assert [command["action"] for command in poll.result().json()["commands"]] == ["halt"]


def test_the_process_that_takes_the_polls_is_killed(stack, load):
    pid = stack.pid_of("web")
    harm.control(stack).kill()
    until(lambda: stack.pid_of("web") != pid, PATIENCE)
    load.verify()


def test_the_process_that_forks_the_parts_is_killed(stack, load):
    old = harm.family(stack, "web", "worker", "chores", "scheduler")
    old[0].parent().kill()
    until(lambda: not alive(old), PATIENCE)
    load.verify()
    assert_sweeps_resume(stack)


def test_a_database_that_takes_no_writes_is_an_outage(stack):
    with psycopg.connect(stack.database_url, autocommit=True) as db:
        db.execute("SET default_transaction_read_only = off")
        db.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        try:
            db.execute("SELECT pg_reload_conf()")
            until(lambda: query(stack, "SHOW transaction_read_only") == [{"transaction_read_only": "on"}])
            assert stack.request(*requests_of_each_kind(stack)[0]).status == 503
        finally:
            db.execute("ALTER SYSTEM RESET default_transaction_read_only")
            db.execute("SELECT pg_reload_conf()")
    until(lambda: stack.request(*requests_of_each_kind(stack)[0]).status == 200)


def test_a_broker_outage_is_a_few_lines_of_log(stack, page, load):
    page.goto("/")
    logged = len(stack.output)
    with harm.down(stack, "broker"):
        until(lambda: not query(stack, "SELECT FROM monitor_pulse WHERE at > now() - interval '6 s'"), PATIENCE)
        for _ in range(20):
            assert stack.request("GET", "/healthz").status == 503
    load.verify()
    assert_sweeps_resume(stack)
    assert_few_lines(stack.output[logged:])
    page.errors[:] = [error for error in page.errors if "WebSocket" not in error]


def assert_few_lines(output):
    by_process = Counter(re.findall(r"^(web|worker|chores|scheduler) +\|", output, re.MULTILINE))
    assert "Traceback" not in output and max(by_process.values(), default=0) <= 8, output


def halt_with(page, button):
    button.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="Halt").click()
    expect(dialog).to_be_hidden()


def test_with_no_broker_and_no_worker_the_kill_button_works(stack, page, load):
    known, unseen = new_id("known"), new_id("unseen")
    stack.send(*failing_calls(known, cost_usd=99))
    page.goto(f"/?q={known}")
    row = page.locator(f'[data-trace-id="{known}"]')
    expect(row).to_contain_text("Looping")

    with harm.down(stack, "broker", "worker", "chores"), ThreadPoolExecutor() as agents:
        assert stack.send(*failing_calls(unseen))["accepted"] == 8
        expect(page.locator("#blind")).to_contain_text("Loopwatch is blind")
        poll = agents.submit(stack.poll, traces=[known], wait=50)
        halt_with(page, row.get_by_role("button", name="Halt"))
        assert [command["action"] for command in poll.result()["commands"]] == ["halt"]

        page.goto(f"/traces/{unseen}/")
        expect(page.locator("#blind")).to_contain_text("Loopwatch is blind")
        poll = agents.submit(stack.poll, traces=[unseen], wait=50)
        halt_with(page, page.get_by_role("button", name="Halt", exact=True))
        assert [command["action"] for command in poll.result()["commands"]] == ["halt"]
        assert stack.trace(unseen)["analysed"] == 0
        load.wait_for_progress()

    load.verify()
    expect(page.locator("#blind")).to_be_hidden(timeout=PATIENCE * 1000)
    expect(page.locator("#connection")).to_have_text("Live")
    assert [finding["level"] for finding in stack.trace(unseen)["findings"]] == ["looping"]
    page.errors[:] = [error for error in page.errors if "WebSocket" not in error]


def test_the_board_outlives_its_renderers_and_they_do_not_outlive_the_web_process(stack, page):
    def renderers():
        return [process for process in harm.family(stack, "web")[1:] if process != harm.control(stack)]

    trace = new_id()
    page.goto(f"/?q={trace}")
    harm.kill(renderers())
    stack.send(*failing_calls(trace))
    expect(page.locator(f'[data-trace-id="{trace}"]')).to_contain_text("Looping")
    orphans = until(lambda: page.wait_for_timeout(50) or renderers())
    page.goto("about:blank")
    with harm.frozen(stack.process.pid):
        harm.kill([psutil.Process(stack.pid_of("web"))])
        until(lambda: not alive(orphans))
    until(lambda: is_healthy(stack), PATIENCE)


def requests_of_each_kind(stack):
    spans = {"resourceSpans": [{"scopeSpans": [{"spans": [span({"gen_ai.operation.name": "chat"})]}]}]}
    return [
        ("POST", "/api/v1/events", stack.agent_key, {"events": [message(new_id())]}),
        ("POST", "/api/v1/control", stack.agent_key, {"traces": ["any"]}),
        ("POST", "/v1/traces", stack.agent_key, spans),
        ("GET", "/api/v1/traces", stack.operator_key, None),
    ]


def accepts_connections(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False


def test_with_postgres_down_every_door_says_so_at_once(stack, page, load):
    logged = len(stack.output)
    with harm.down(stack, "postgres"):
        for request in requests_of_each_kind(stack):
            seconds = []
            for _ in range(5):
                began = time.monotonic()
                answer = stack.request(*request)
                seconds.append(time.monotonic() - began)
                assert (answer.status, answer.headers["Retry-After"]) == (503, "1"), request
            assert statistics.median(seconds) < 2.5, "It waited out a pool's timeout, the shortest of which is 3 s"
        assert stack.request("GET", "/readyz").json()["failing"] == ["database"]
        expect(page.locator("#offline")).to_be_visible()
        assert page.goto("/").status == 503
        expect(page.get_by_role("heading")).to_have_text("The database is down")

    until(lambda: accepts_connections(stack.database_url), PATIENCE)
    for request in requests_of_each_kind(stack):
        assert stack.request(*request).status == 200, "No dead connection or delayed retry outlasts the outage"
    expect(page.locator("#connection")).to_have_text("Live")
    load.verify()
    assert_few_lines(stack.output[logged:])
    page.errors[:] = [error for error in page.errors if "503" not in error and "WebSocket" not in error]


def test_with_postgres_down_agents_run_on_and_deliver_later(stack, load, monkeypatch, request):
    monkeypatch.setattr(_outbox, "PACKED_BYTES", 256 * 1024)
    loopwatch.init(stack.url, stack.agent_key)
    request.addfinalizer(_client.reset)
    modest, flood = new_id("modest"), new_id("flood")

    def work(name, steps):
        with loopwatch.trace("outage", trace_id=name) as run:
            for step in range(steps):
                run.message(agent="clerk", content=f"Filed letter {step}. " * 20)
            run.llm(model="gpt-4o", input_tokens=900, output_tokens=40)

    with harm.down(stack, "postgres"):
        work(modest, 20)
        work(flood, 3000)
        assert not loopwatch.flush(1)

    assert loopwatch.flush(PATIENCE)
    totals = "SELECT status, input_tokens, events, dropped_events FROM monitor_trace WHERE trace_id = %s"
    [whole], [bounded] = query(stack, totals, modest), query(stack, totals, flood)
    assert whole == {"status": "completed", "input_tokens": 900, "events": 23, "dropped_events": 0}
    assert (bounded["status"], bounded["input_tokens"]) == ("completed", 900)
    assert bounded["dropped_events"] > 0 and bounded["events"] + bounded["dropped_events"] == 3003
    load.verify()


@contextmanager
def extra_worker(stack, *options):
    environ = {**os.environ, **parts.VARIABLES, **DataFolder(stack.data_dir).running_environment()}
    del environ["DJANGO_SETTINGS_MODULE"]  # It names the settings of the tests.
    argv = [*parts.argv("worker", parts.Address("127.0.0.1", 0)), *options]
    worker = Process(Program("extra", argv, cwd=ROOT, env=environ))
    try:
        yield psutil.Process(worker.identity["pid"])
    finally:
        worker.finish()


def test_events_that_crash_kill_or_hang_a_detector_are_set_aside(stack, page, load):
    failures = {"raise": "ZeroDivisionError", "kill": "WorkerLost", "spin": "TookTooLong"}
    traces = {how: new_id(how) for how in failures}
    with harm.down(stack, "worker"), extra_worker(stack, "--include=tests.faults.poison"):
        for how, trace in traces.items():
            stack.send(message(trace), message(trace, f"poison: {how}"), *failing_calls(trace))
        load.verify()
        for trace in traces.values():
            until(lambda trace=trace: stack.trace(trace)["analysed"] == 10, PATIENCE)
            assert [finding["level"] for finding in stack.trace(trace)["findings"]] == ["looping"]

    page.goto("/health/")
    expect(page.locator("#set-aside tbody tr")).to_have_count(len(failures))
    for how, trace in traces.items():
        expect(page.get_by_role("row", name=trace)).to_contain_text(re.compile(f"#1.*{failures[how]}", re.DOTALL))


def test_more_polls_wait_than_the_soft_limit_on_open_files(stack):
    trace = new_id()
    stack.send(message(trace))
    with ExitStack() as sockets:
        polls = []
        for number in range(OPEN_FILES + 50):
            body = json.dumps({"traces": [trace], "wait": 60, "client": {"id": f"{trace}-{number}"}})
            head = f"Host: localhost\r\nAuthorization: Bearer {stack.agent_key}\r\nContent-Length: {len(body)}"
            polls.append(sockets.enter_context(socket.create_connection(("127.0.0.1", stack.port), PATIENCE)))
            polls[-1].sendall(f"POST /api/v1/control HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        until(lambda: len(query(stack, "SELECT FROM monitor_client WHERE id LIKE %s", f"{trace}-%")) == len(polls))
        stack.act(trace, "halt")
        assert {poll.recv(12, socket.MSG_WAITALL) for poll in polls} == {b"HTTP/1.1 200"}


def test_a_worker_keeps_its_connection_between_tasks(stack, load):
    def ports():
        return set().union(*map(harm.local_ports, harm.family(stack, "worker")))

    def connections():
        return ports() & {row["client_port"] for row in query(stack, "SELECT client_port FROM pg_stat_activity")}

    before = until(connections)
    load.verify()
    assert before <= connections()


def test_postgres_commits_to_disk(stack):
    safe = "SELECT setting FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes')"
    assert query(stack, safe) == [{"setting": "on"}] * 3


@pytest.fixture(scope="module")
def other(stack, make_module_stack):
    """A second `up` on the same database and broker, with its own web process, worker and scheduler."""
    return make_module_stack(environ={"DATABASE_URL": stack.database_url, "REDIS_URL": stack.redis_url})


class TestTwoWebProcessesAndThreeWorkers:
    @pytest.fixture
    def third_worker(self, stack):
        with extra_worker(stack, "--pool=solo") as worker:
            yield worker

    def test_they_find_what_scan_finds_with_no_deadlock(self, stack, other, third_worker):
        def all_have_worked():  # A worker connects for its first task.
            # Asked anew each time: `other` is healthy thanks to the first stack, maybe before its own pool has forked.
            workers = [harm.family(stack, "worker"), harm.family(other, "worker"), [third_worker]]
            used = {row["client_port"] for row in query(stack, "SELECT client_port FROM pg_stat_activity")}
            return all(any(used & harm.local_ports(process) for process in worker) for worker in workers)

        logged = len(stack.output)
        with closing(Load(stack, other)) as load, closing(Load(stack, other)) as more:
            until(all_have_worked, PATIENCE)
            for _ in range(4):
                load.wait_for_progress()
            load.verify()
            more.verify()
        assert query(stack, "SELECT sum(deadlocks) AS count FROM pg_stat_database") == [{"count": 0}]
        assert "Traceback" not in stack.output[logged:] + other.output

    def test_each_is_killed_in_turn_and_nothing_is_lost_or_doubled(self, stack, other, page, receiver):
        page.goto("/alerts/")
        page.get_by_role("link", name="Webhook").click()
        page.get_by_label("Name", exact=True).fill("On call")
        page.get_by_label("URL").fill(receiver.url)
        page.get_by_label("Signing secret").fill(SECRET)
        page.get_by_role("button", name="Save").click()
        expect(page.locator(".destinations")).to_contain_text("On call")
        page.goto("about:blank")

        with closing(Load(stack, other)) as load:
            for name, machine in product(["web", "worker"], [stack, other]):
                load.wait_for_progress()
                with harm.down(machine, name):
                    load.wait_for_progress()
                    load.wait_for_analysis()
                until(lambda machine=machine: is_healthy(machine), PATIENCE)
            load.verify()
            load.verify_alerts(receiver)

    def test_a_halt_through_one_reaches_a_poll_held_by_the_other(self, stack, other):
        trace = new_id()
        stack.send(message(trace))
        body = {"traces": [trace], "wait": 50, "client": {"id": trace}}
        with ThreadPoolExecutor() as agent:
            poll = agent.submit(other.request, "POST", "/api/v1/control", stack.agent_key, body)
            until(lambda: query(stack, "SELECT FROM monitor_client WHERE id = %s", trace))
            assert not poll.done()
            stack.act(trace, "halt", reason="from next door")
            assert [command["text"] for command in poll.result().json()["commands"]] == ["from next door"]

    def test_a_key_revoked_through_one_stops_working_on_the_other(self, stack, other, page):
        page.goto("/keys/")
        page.get_by_label("Name").fill("laptop")
        page.get_by_role("button", name="Create key").click()
        secret = page.locator("#secret").inner_text()
        assert other.request("POST", "/api/v1/events", secret, {"events": []}).status == 200
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("row", name="laptop").get_by_role("button", name="Revoke").click()
        until(lambda: other.request("POST", "/api/v1/events", secret, {"events": []}).status == 401)

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import astuple
from urllib.parse import quote

import psutil
import pytest
import urllib3
from django.urls import reverse

from loopwatch.handover import role_for
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.parts import Address
from loopwatch.stack.ports import free_port
from monitor.core import addresses
from tests.faults.harm import frozen
from tests.stack.checks import alive
from tests.support.stack import MANAGE
from tests.support.waiting import until

FOR_WEB = b"GET /api/v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n"  # Refused without a look at the database.


@pytest.mark.parametrize("name", ["halt", "pause", "resume", "steer", "bulk-halt", "halt-session", "block"])
def test_each_form_that_commands_an_agent_goes_to_the_process_of_the_polls(name):
    with addresses.within("shop"):
        assert role_for(f"POST {reverse(name)}?next=/ HTTP/1.1".encode()) == "control"
        assert role_for(f"GET {reverse(name)} HTTP/1.1".encode()) == "web"


@pytest.mark.parametrize(
    ("line", "role"),
    [
        ("POST /api/v1/control", "control"),
        ("POST /api/v1/control/", "control"),
        ("POST /api/v1/halts", "control"),
        (f"POST /api/v1/traces/{quote('📦' * 200)}/halt", "control"),
        ("POST /api/v1/sessions/a/b/halt", "control"),
        ("POST /api/v1/events?to=/halt", "web"),
        ("POST /v1/traces", "web"),
        ("GET /live", "web"),
        ("POST /gateway/openai/halt", "gateway"),
    ],
    ids=lambda value: value[:40],
)
def test_a_request_goes_by_its_first_line(line, role):
    assert role_for(f"{line} HTTP/1.1\r\nReferer: /halt/ \r\n".encode()) == role


@pytest.fixture
def web(stack):
    """`run web`, beside the stack's own."""
    address = Address("127.0.0.1", free_port())
    with subprocess.Popen(
        [*MANAGE, "run", "web", "--port", str(address.port)],
        env=os.environ | DataFolder(stack.data_dir).running_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        process.address = address
        yield process
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_a_burst_waits_for_a_busy_web_process_and_is_answered_even_by_one_that_stops(web):
    until(lambda: web.address.answers("/readyz"), timeout=120)
    family = psutil.Process(web.pid).children()
    with ExitStack() as opened:
        with frozen(web.pid):
            burst = [opened.enter_context(socket.create_connection(astuple(web.address))) for _ in range(600)]
            for connection in burst:
                connection.sendall(FOR_WEB)
            for _ in range(2):  # By the second answer, the process of the polls has read all of the burst.
                with urllib3.PoolManager(timeout=60) as http:
                    assert http.request("POST", f"{web.address.local_url}/api/v1/control").status == 401
            for connection in burst:
                with pytest.raises(BlockingIOError):
                    connection.recv(1, socket.MSG_DONTWAIT)
            web.terminate()
        assert {connection.recv(12) for connection in burst} == {b"HTTP/1.1 405"}
    assert (web.communicate(timeout=60)[0], web.returncode) == ("", 0)
    assert not alive(family)


def test_ctrl_c_while_the_code_loads_ends_it_quietly(web):
    process = psutil.Process(web.pid)
    until(lambda: "loopwatch.serve" in process.cmdline() and "psycopg" in str(process.memory_maps()), timeout=120)
    os.killpg(web.pid, signal.SIGINT)
    assert (web.communicate(timeout=60)[0], web.returncode) == ("", 0)

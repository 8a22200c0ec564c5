"""A first start: the download, the generated secrets, and the reasons for refusing."""

import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil

from tests.stack.checks import assert_works, refusal
from tests.support.stack import ROOT

UNSET = dict.fromkeys(["LOOPWATCH_INIT_PASSWORD", "LOOPWATCH_INIT_AGENT_KEY", "LOOPWATCH_INIT_OPERATOR_KEY"])


def ordinary_user_stack(make_stack):
    """A stack run by somebody who is not root and has never run Loopwatch."""
    stack = make_stack(environ={**UNSET, "LOOPWATCH_CACHE_DIR": None, "XDG_CACHE_HOME": None}, start=False)
    stack.environ["HOME"] = str(stack.scratch)
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(stack.scratch, nobody.pw_uid, nobody.pw_gid)
        stack.popen.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])

        def within_reach(folder, name, *ignored):
            if subprocess.run(["test", "-x", folder], **stack.popen).returncode == 0:
                return Path(folder)
            return shutil.copytree(folder, stack.scratch / name, ignore=shutil.ignore_patterns(*ignored))

        python = within_reach(sys.base_prefix, "python", "site-packages", "test", "*.a", "*.opt-?.pyc")
        packages = within_reach(sysconfig.get_path("purelib"), "packages", "playwright", "mypy")
        source = within_reach(ROOT, "source", ".*")
        stack.command = [python / "bin" / f"python3.{sys.version_info.minor}", source / "manage.py"]
        stack.environ.update(PYTHONPATH=f"{packages}:{source / 'sdk'}", LD_LIBRARY_PATH=str(python / "lib"))
    return stack


def printed(stack, label):
    found = re.search(rf"^  {label}: +(.+)$", stack.output, re.MULTILINE)
    return found and found[1]


def test_an_ordinary_user_starts_from_nothing_and_then_with_no_network(make_stack, no_network):
    stack = ordinary_user_stack(make_stack).start()
    assert re.search(r"Downloading (\d+) packages, \d+ MB.*\b1/\1 .*\b\1/\1 ", stack.output, re.DOTALL)
    assert psutil.Process(stack.process.pid).uids().real != 0
    assert Path(psutil.Process(stack.pid_of("postgres")).cmdline()[0]).is_relative_to(stack.scratch)
    login = printed(stack, "Login")
    assert re.fullmatch(r"admin / \w{20}", login)
    stack.agent_key, stack.operator_key = printed(stack, "Agent key"), printed(stack, "Operator key")
    kept = assert_works(stack)
    secrets = (stack.data_dir / "secrets.json").read_text()
    assert stack.stop() == 0

    stack.environ.update(no_network.environ)
    stack.start()
    assert not no_network.attempts
    assert printed(stack, "Login") == login
    assert stack.agent_key not in stack.output and printed(stack, "Agent key") is None
    assert (stack.data_dir / "secrets.json").read_text() == secrets
    assert stack.trace(kept)["events"] == 1


def test_a_password_that_was_changed_is_no_longer_printed(make_stack):
    stack = make_stack(environ=UNSET)
    password = printed(stack, "Login").removeprefix("admin / ")
    # With no terminal, the prompt reads standard input.
    stack.manage("changepassword", "admin", input="a much better one\n" * 2, start_new_session=True)
    stack.stop()
    assert password not in stack.start().output
    assert "changepassword" in printed(stack, "Login")


def test_a_first_start_with_no_network_says_what_it_needs(make_stack, no_network):
    stack = make_stack(environ=no_network.environ, start=False)
    stack.environ["LOOPWATCH_CACHE_DIR"] = str(stack.scratch / "cache")
    assert "needs to reach conda-forge" in refusal(stack)[-1]
    assert no_network.attempts


def test_a_folder_that_postgres_cannot_reach_gets_one_line(make_stack):
    stack = make_stack(start=False)
    stack.scratch.chmod(0o700 if os.geteuid() == 0 else 0o500)
    (line,) = refusal(stack)
    stack.scratch.chmod(0o700)
    assert str(stack.data_dir) in line and "--data-dir" in line


def test_a_file_in_place_of_the_folder_gets_one_line(make_stack):
    stack = make_stack(start=False)
    stack.data_dir.touch()
    (line,) = refusal(stack)
    assert f"Cannot use {stack.data_dir} as the data folder" in line


def test_damaged_secrets_are_not_replaced(make_stack):
    stack = make_stack(start=False)
    stack.data_dir.mkdir()
    (stack.data_dir / "secrets.json").write_text("{")
    (line,) = refusal(stack)
    assert "secrets.json is damaged" in line
    assert (stack.data_dir / "secrets.json").read_text() == "{"


def test_a_port_out_of_range_gets_one_line(make_stack):
    (line,) = refusal(make_stack("--port", "80000", start=False))
    assert "from 1 to 65535" in line


def test_an_external_database_that_is_down_is_named(make_stack):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        urls = {"DATABASE_URL": f"postgres://me:hunter2@{address}/db", "REDIS_URL": f"redis://{address}"}
        (line,) = refusal(make_stack(environ=urls, start=False))
    assert "DATABASE_URL" in line and "hunter2" not in line

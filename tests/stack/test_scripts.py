import shutil
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.stack.checks import alive, descendants
from tests.support.stack import ROOT
from tests.support.waiting import until

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PINS = {
    "requirements.txt": PROJECT["project"]["dependencies"],
    "scripts/requirements-semantic.txt": PROJECT["project"]["optional-dependencies"]["semantic"],
    "scripts/requirements-dev.txt": PROJECT["dependency-groups"]["dev"],
}


@pytest.mark.parametrize("name", PINS)
def test_the_pins_meet_pyproject_and_name_no_location(name):
    lines = [line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]
    pins = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, lines)}
    assert all("==" in line and "/" not in line for line in lines)
    for wanted in map(Requirement, PINS[name]):
        pinned = pins.get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"{wanted} is not pinned: run scripts/lock"


def test_start_runs_the_demo_offline_from_any_folder(make_stack, no_network, services):
    subprocess.run([ROOT / "scripts" / "install", "server"], check=True)
    # `start` takes the place of `manage.py up`.
    command = ["/bin/sh", "-c", 'shift; exec "$0" "$@"', ROOT / "scripts" / "start"]
    stack = make_stack("--demo", command=command, environ=no_network.environ, start=False)
    (stack.scratch / "api.py").write_text("raise SystemExit('a module of the user was imported')")
    stack.start()

    until(lambda: stack.request("GET", "/api/v1/traces", key=stack.operator_key).json()["items"], timeout=60)
    assert "Installing" not in stack.output and not no_network.attempts
    family = descendants(stack)
    assert stack.stop() == 0
    assert not alive(family)


def test_a_machine_with_no_python_is_told_so_in_one_line(tmp_path):
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts" / "install", tmp_path / "scripts")
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    done = subprocess.run([tmp_path / "scripts" / "install"], env={"PATH": tmp_path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Python 3.11" in done.stderr

import gc
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from django.conf import settings
from django.db import connection
from django.test import TransactionTestCase

from loopwatch.stack import download
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.supervisor import Supervisor
from monitor.models import Project
from monitor.models.project import DEFAULT_PK
from monitor.queries import spending
from tests.support import databases
from tests.support.browser import chromium, logged_in_page
from tests.support.destinations import Receiver
from tests.support.stack import Stack

pytest.register_assert_rewrite("tests.frameworks.conformance", "tests.frameworks.host", "tests.faults.load")

pytest_plugins = ["tests.support.ownership"]

_STACKS = pytest.StashKey[list[Stack]]()
_SHARED_STACK = pytest.StashKey[Stack]()
_SHARING_FILES = pytest.StashKey[set[Path]]()
_SLOW_FOLDERS = ("faults", "deploy", "stack", "web", "frameworks")
_SLOW_FILES = ("test_statistics.py", "test_embedding.py")
_SLOW_FIXTURES = {
    "make_stack",
    "make_module_stack",
    "make_session_stack",
    "browser",
    "python",
    "db",
    "transactional_db",
}


def pytest_addoption(parser):
    parser.addoption(
        "--record", action="store_true", help="write compatible changes of the public surface to its files"
    )


def pytest_configure(config):
    config.stash[_STACKS] = []
    # A program inherits the signals that are ignored, but not handlers. So this keeps `nohup` and `&` to this process.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_xdist_auto_num_workers():
    """Two more than the cores, since many tests wait. Each brings a stack of about a gigabyte."""
    return min((os.cpu_count() or 1) + 2, 6)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests stay to the end, so the garbage collector would search them in vain at each full pass."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        is_slow = _rank(item) < len(_SLOW_FOLDERS) or item.path.name in _SLOW_FILES
        if not (is_slow or _SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("django_db")):
            item.add_marker("quick")
    result = yield
    sharing = config.stash[_SHARING_FILES] = {item.path for item in items if "_shared_stack" in item.fixturenames}
    own = {item.path for item in items if {"make_stack", "make_module_stack"}.intersection(item.fixturenames)}

    def order(item):
        """Long files first, so that none is left for the end. Those that share a stack together, so it runs once."""
        is_long = item.path in own or item.path.parent.name == "deploy"
        return 1 if item.path in sharing else 0 if is_long else 2, _rank(item), item.path

    items.sort(key=order)
    return result


def _rank(item):
    folder = item.path.parent.name
    return _SLOW_FOLDERS.index(folder) if folder in _SLOW_FOLDERS else len(_SLOW_FOLDERS)


def pytest_runtest_setup(item):
    """An idle stack takes a twentieth of a core."""
    stash = item.config.stash
    if _SHARED_STACK in stash and item.path not in stash[_SHARING_FILES]:
        stash[_SHARED_STACK].stop()
        del stash[_SHARED_STACK]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for stack in item.config.stash.get(_STACKS, []):
            report.sections.append((f"Output of the stack at {stack.url}", stack.output[-8000:]))
    return report


@pytest.fixture(scope="session")
def template(tmp_path_factory, worker_id):
    """A data folder with a migrated, empty database, made once for all the workers of a run."""
    own = tmp_path_factory.getbasetemp()
    return databases.template(own if worker_id == "master" else own.parent)


@pytest.fixture(scope="session")
def services():
    """Postgres and the broker for code that runs inside the test process. `db` brings them by itself."""
    folder = DataFolder(settings.TEST_POSTGRES.folder)
    supervisor = Supervisor()
    with folder.locked():
        try:
            binaries = download.binaries(supervisor)
            settings.TEST_POSTGRES.start(supervisor, binaries)
            with psycopg.connect(settings.TEST_POSTGRES.url(), autocommit=True) as db:
                db.execute("ALTER SYSTEM SET fsync = off")  # Stacks keep it on, and the tests of crashes use those.
                db.execute("SELECT pg_reload_conf()")
            settings.TEST_BROKER.start(supervisor, binaries)
            yield
        finally:
            supervisor.stop()
            shutil.rmtree(folder.path)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(services):
    """pytest-django asks for this just before it creates the test database."""


@pytest.fixture(scope="session")
def django_db_keepdb():
    """The whole cluster is thrown away, and dropping the database first fails if any thread is still connected."""
    return True


@pytest.fixture(scope="session", autouse=True)
def _cheap_flush():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda _: databases.empty_tables())
        yield


@pytest.fixture(autouse=True)
def _default_project(request):
    """Emptying the tables after a test takes the migration's row too."""
    if {"db", "transactional_db"}.intersection(request.fixturenames) or request.node.get_closest_marker("django_db"):
        request.getfixturevalue("_django_db_helper")
        Project.objects.get_or_create(pk=DEFAULT_PK, defaults={"slug": "default", "name": "Default"})
        spending._known.cache_clear()  # After `reset_sequences`, traces have the keys of earlier tests'.
        with connection.cursor() as cursor:  # `reset_sequences` would give the next project the same key.
            cursor.execute("SELECT setval(pg_get_serial_sequence('monitor_project', 'id'), 10)")


def _stacks(request):
    live = request.config.stash[_STACKS]
    with ExitStack() as cleanup:

        def make(*args, start=True, first_start=False, **options):
            stack = Stack(*args, **options)
            live.append(stack)
            cleanup.callback(stack.remove)
            cleanup.callback(live.remove, stack)
            if start and not first_start and "DATABASE_URL" not in stack.environ:
                databases.copy(request.getfixturevalue("template"), stack.data_dir)
            return stack.start() if start else stack

        yield make


make_stack = pytest.fixture(_stacks, name="make_stack")
"""Makes stacks for one test: `make_stack("--demo", environ={...}, start=True)`.

One that is started here begins with a copy of `template`, unless it is to make its own database: `first_start=True`.
"""
make_module_stack = pytest.fixture(_stacks, name="make_module_stack", scope="module")
make_session_stack = pytest.fixture(_stacks, name="make_session_stack", scope="session")


@pytest.fixture(scope="session")
def _shared_stack(make_session_stack):
    return make_session_stack()


@pytest.fixture(scope="module")
def stack(_shared_stack, pytestconfig):
    """Shared by the whole run: use trace ids of your own, and leave its processes alone."""
    if _shared_stack.process.returncode is not None:
        _shared_stack.start()
    key = _shared_stack.operator_key
    for block in _shared_stack.request("GET", "/api/v1/blocks", key).json()["items"]:  # Each shows on every page.
        assert _shared_stack.request("POST", f"/api/v1/blocks/{block['id']}/lift", key, {}).status == 200
    return pytestconfig.stash.setdefault(_SHARED_STACK, _shared_stack)


# Playwright keeps an event loop running on the main thread, under which the ORM and `asyncio.run` refuse to work.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, stack):
    with logged_in_page(browser, stack) as page:
        yield page


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server

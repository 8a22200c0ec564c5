import pytest

from tests.support.destinations import Receiver, mail_server


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def mailbox():
    with mail_server() as box:
        yield box

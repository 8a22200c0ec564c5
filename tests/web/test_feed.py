"""Boards that share one render each get their own view of it."""

import asyncio
import gzip
import itertools
import socket

import pytest
import redis

from loopwatch.channel_layer import ChannelLayer
from monitor import pipeline
from monitor.accounts.roles import Role
from monitor.core import notices
from monitor.web import feed, renderers
from monitor.web.views.board import Query, Viewpoint, live_parts
from tests.support.events import failing_calls, model_call
from tests.support.ingest import store
from tests.support.projects import PROJECT

ADMIN, VIEWER = Viewpoint((Role.ADMIN,), None, ""), Viewpoint((Role.VIEWER,), None, "")


@pytest.mark.django_db(transaction=True)
def test_each_sees_what_their_role_filter_and_pointer_allow():
    cheap, dear = (store(*failing_calls(name, workflow="shop", cost_usd=usd)) for name, usd in (("a", 1), ("b", 9)))
    store(*failing_calls("elsewhere", workflow="mail"))
    pipeline.analyse(10)
    usual = live_parts(Query((PROJECT,), "workflow=shop"), [ADMIN])[ADMIN]
    first, second = sorted((cheap.pk, dear.pk), key=lambda pk: usual.index(f'id="trace-{pk}"'))
    pointing = ADMIN._replace(held=f"trouble={second},{first}")

    parts = live_parts(Query((PROJECT,), "workflow=shop"), [ADMIN, VIEWER, pointing])

    assert ">Halt</button>" in parts[ADMIN] and ">Halt</button>" not in parts[VIEWER]
    assert parts[pointing].index(f'id="trace-{second}"') < parts[pointing].index(f'id="trace-{first}"')
    assert not any('data-trace-id="elsewhere"' in part or "csrf" in part for part in parts.values())


@pytest.mark.django_db(transaction=True)
def test_folded_healthy_traces_are_counted_and_have_rows_only_while_some_are_held():
    trace = store(model_call("fine"))
    folded = ADMIN._replace(is_folded=True)
    selecting = folded._replace(held=f"healthy={trace.pk}")
    parts = live_parts(Query((PROJECT,), ""), [ADMIN, folded, selecting])
    assert ['data-trace-id="fine"' in parts[one] for one in (ADMIN, folded, selecting)] == [True, False, True]
    assert all("<summary>1 running" in part for part in parts.values())


@pytest.mark.django_db(transaction=True)
def test_only_the_verdict_looping_goes_before_other_news(monkeypatch):
    told = []
    monkeypatch.setattr(notices._loop_pages, "add", told.extend)
    levels = []
    for call in failing_calls("t"):
        trace = store(call)
        pipeline.analyse(10)
        levels += trace.findings.values_list("level", flat=True)
        assert told == [(PROJECT.pk, trace.pk)] * ("looping" in levels)
    assert {*levels} == {"suspect", "looping"}


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(renderers, "run", asyncio.to_thread)


def watch(asks):
    async def run():
        answers = [asyncio.Future() for _ in asks]
        for answer, ask in zip(answers, asks, strict=True):
            feed.Watcher(answer.set_result).ask(*ask)
        return await asyncio.gather(*answers)

    return [board and gzip.decompress(board).decode() for board in asyncio.run(run())]


def test_twenty_boards_take_one_render_for_each_filter(monkeypatch, in_process):
    rendered = []

    def render(query, viewpoints):
        rendered.append((query, len(viewpoints)))
        return {viewpoint: f"{query} {viewpoint.roles[0].name}" for viewpoint in viewpoints}

    monkeypatch.setattr(feed, "live_parts", render)
    boards = watch([("", ADMIN)] * 18 + [("", VIEWER), ("q=x", ADMIN)])
    assert boards == [" ADMIN"] * 18 + [" VIEWER", "q=x ADMIN"]
    assert sorted(rendered) == [("", 2), ("q=x", 1)]


def test_a_slow_page_gets_the_board_that_it_missed_and_then_the_news_since(monkeypatch, in_process):
    numbers = itertools.count(1)
    monkeypatch.setattr(feed, "IDLE_GAP", 600)
    monkeypatch.setattr(feed, "live_parts", lambda _, viewpoints: dict.fromkeys(viewpoints, str(next(numbers))))

    async def run():
        boards = [asyncio.Queue(), asyncio.Queue()]
        quick, slow = watchers = [feed.Watcher(queue.put_nowait) for queue in boards]

        async def next_of(*asking):
            for watcher in asking:
                watcher.ask("", ADMIN)
            return [int(gzip.decompress(await boards[watchers.index(watcher)].get())) for watcher in asking]

        assert await next_of(quick, slow) == [1, 1]
        quick.refresh_within(0)
        assert await next_of(quick) == [2]
        slow.refresh_within(0)
        assert await next_of(slow) + await next_of(slow) == [2, 3]
        assert (quick.gap, slow.gap) == (600, 600)

    asyncio.run(run())


def test_a_board_that_cannot_be_rendered_is_not_waited_for(monkeypatch, in_process):
    monkeypatch.setattr(feed, "live_parts", lambda *_: 1 / 0)
    assert watch([("", ADMIN)]) == [None]


def test_a_socket_refused_for_want_of_a_broker_leaves_nothing_behind():
    async def refused(port):
        layer = ChannelLayer(hosts=[f"redis://127.0.0.1:{port}"])
        with pytest.raises(redis.ConnectionError):
            await layer.new_channel()
        return dict(layer.channels)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert asyncio.run(refused(deaf.getsockname()[1])) == {}

"""Sends the outbox to the server, in order, from a thread of its own."""

import contextlib
import random
import time

from ._http import RequestFailed, Server
from ._log import warn_once
from ._outbox import Outbox, Packed
from ._wire import encode

BATCH_EVENTS = 1000
BATCH_BYTES = 1024 * 1024
_ANSWER_SECONDS = 30
_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 10
_CRASHES_BEFORE_SPLIT = 5


def backoff(failures: int) -> float:
    """Seconds to wait, with jitter so that a fleet does not return all at once."""
    longest = min(_FIRST_RETRY_SECONDS * 2.0 ** min(failures, 10), _LONGEST_RETRY_SECONDS)
    return longest * random.SystemRandom().uniform(0.5, 1)  # The host's seeded generator is not ours to advance.


class Sender:
    def __init__(self, outbox: Outbox, server: Server) -> None:
        self._outbox = outbox
        self._server = server
        self._batch_bytes = BATCH_BYTES
        self._failures = 0
        self._crashes = 0
        self._retry_at = 0.0
        self._asked_to_wait = False

    def send_until_closed(self) -> None:
        outbox = self._outbox
        while not (outbox.closed and (self._failures or outbox.is_settled(outbox.last_number))):
            outbox.has_packed.clear()
            wait = self._retry_at - time.monotonic()
            batch = outbox.oldest(BATCH_EVENTS, self._batch_bytes) if wait <= 0 else []
            if batch or wait > 0:
                self._send_proofs(after=batch[-1].number if batch else 0)
            if batch:
                self._send(batch)
            else:
                outbox.has_packed.wait(wait if wait > 0 else None)

    def flush(self, timeout: float, *, until_failure: bool = False) -> bool:
        deadline = time.monotonic() + timeout
        number, failures = self._outbox.last_number, self._failures
        if not self._asked_to_wait:
            self._retry_at = 0
            self._outbox.has_packed.set()
        while not self._outbox.is_settled(number):
            if time.monotonic() >= deadline or (until_failure and self._failures > failures):
                return False
            time.sleep(0.005)
        return True

    def move_to(self, server: Server) -> None:
        self._server, self._retry_at, self._asked_to_wait = server, 0, False
        self._outbox.has_packed.set()

    def report_unsent(self) -> None:
        self._server.report("events", RequestFailed("events were still unsent when the process ended"))

    def _send_proofs(self, after: int) -> None:
        """Let the end of a halted run overtake a backlog. The server stores it once, though it arrives twice."""
        if proofs := self._outbox.take_proofs(after):
            with contextlib.suppress(RequestFailed):
                self._post(proofs[:BATCH_EVENTS])

    def _send(self, batch: list[Packed]) -> None:
        try:
            lost = self._post(batch)
        except RequestFailed as failure:
            self._crashes += failure.status == 500
            if failure.status not in (400, 413) and self._crashes < _CRASHES_BEFORE_SPLIT:
                self._retry_later(failure)
                return
            self._crashes = 0
            if len(batch) > 1:
                self._batch_bytes = sum(len(packed.body) for packed in batch) // 2
                return
            warn_once("refused", "Loopwatch at %s refused an event (%s).", self._server.url, failure)
            lost = batch
        self._failures = self._crashes = 0
        self._asked_to_wait = False
        self._batch_bytes = min(BATCH_BYTES, self._batch_bytes + self._batch_bytes // 8 + 1)
        self._outbox.settle(batch, lost)

    def _retry_later(self, failure: RequestFailed) -> None:
        self._server.report("events", failure)
        self._asked_to_wait = failure.retry_after is not None
        self._retry_at = time.monotonic() + max(failure.retry_after or 0, backoff(self._failures))
        self._failures += 1

    def _post(self, batch: list[Packed]) -> list[Packed]:
        """Returns the events that the server rejected."""
        events = b",".join(packed.body for packed in batch)
        body = b'{"client":%b,"events":[%b]}' % (encode(self._server.client), events)
        rejected = self._server.post("events", body, _ANSWER_SECONDS).get("rejected") or []
        try:
            lost = [batch[entry["index"]] for entry in rejected]
        except (LookupError, TypeError) as error:
            raise RequestFailed("its list of rejected events is unreadable") from error
        if lost:
            warn_once("rejected", "Loopwatch at %s rejected an event: %r", self._server.url, rejected[0].get("reason"))
        return lost

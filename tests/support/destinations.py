"""Loopback servers that play Slack, PagerDuty, a webhook's receiver and a mail server."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.utils import timezone

from loopwatch.stack.ports import free_port
from monitor.alerts import outbox
from monitor.models.alert import Delivery, Destination

SECRET = "s3cr3t-0f-the-destination"
HOLD = "hold"  # An answer that does not come until the receiver stops.


class Request(NamedTuple):
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = Request(self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        answer = server.answers.pop(0) if server.answers else server.usual
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        server.requests.append(request)
        if status == HOLD:
            server.stopped.wait()
            return
        if status < 300:
            server.taken.append(request.json)
        body = request.path.encode() + request.body  # As some servers do, it repeats what may be secret.
        self.send_response(status, request.path)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Gives its `answers` in turn, each a status or (status, headers), and then its `usual` one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.usual = [], 200
        self.requests, self.taken = [], []
        self.stopped = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A sender need not read the answer's body."""

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    @property
    def events(self):
        return [payload.get("event") or payload["event_action"] for payload in self.taken]


class _Mailbox:
    def __init__(self):
        self.port, self.answers, self.taken, self.recipients = free_port(), [], [], []

    async def handle_DATA(self, server, session, envelope):
        if self.answers:
            return self.answers.pop(0)
        self.taken.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients.append(envelope.rcpt_tos)
        return "250 OK"


@contextmanager
def mail_server():
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == SECRET.encode(), handled=False)

    box = _Mailbox()
    options = {"authenticator": check, "auth_require_tls": False, "server_hostname": "localhost"}
    controller = Controller(box, hostname="127.0.0.1", port=box.port, ready_timeout=30, **options)
    controller.start()
    try:
        yield box
    finally:
        controller.stop()


def settings_for(kind, port):
    url = f"http://127.0.0.1:{port}"
    login = {"security": "none", "username": "loopwatch", "password": SECRET}
    return {
        "slack": {"url": f"{url}/services/{SECRET}"},
        "pagerduty": {"endpoint": f"{url}/v2/enqueue", "routing_key": SECRET},
        "webhook": {"url": f"{url}/hook?token={SECRET}", "secret": SECRET},
        "email": {"to": "ops@example.com", "sender": "lw@example.com", "host": "127.0.0.1", "port": port, **login},
        "apprise": {"url": f"json://127.0.0.1:{port}/{SECRET}"},
    }[kind]


def destination(server, kind="webhook", **fields):
    """One that has listened since long before any test's incidents."""
    settings = settings_for(kind, server.port if kind == "email" else server.server_port)
    since = timezone.now().replace(year=2000)
    return Destination.objects.create(**{"name": kind, "listens_since": since, **fields}, kind=kind, settings=settings)


def deliver():
    """One round of the outbox, as if every wait between tries were over."""
    for model in (Destination, Delivery):
        model.objects.update(next_try_at=timezone.now())
    outbox.deliver_due()

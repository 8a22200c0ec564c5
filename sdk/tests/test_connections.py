"""The server's process for halts must never have to ask the one for ingest to hand a connection over."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopwatch_sdk._http import Server
from loopwatch_sdk._settings import read_settings


def test_polls_and_events_each_keep_a_connection_of_their_own():
    seen, answer = set(), b'{"accepted": 0, "commands": []}'

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.add((self.client_address, self.path))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        server = Server(read_settings(url=f"http://127.0.0.1:{listener.server_port}", key="key"))
        for route in ("events", "control") * 3:
            server.post(route, b"{}", timeout=30)
        listener.shutdown()
    assert len(seen) == len({address for address, _ in seen}) == 2

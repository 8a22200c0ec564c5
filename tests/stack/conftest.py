import socketserver
import threading

import pytest


@pytest.fixture
def no_network():
    """A loopback proxy that lets nothing through. `environ` sends downloads to it, and `attempts` counts them."""

    class Refuse(socketserver.StreamRequestHandler):
        def handle(self):
            proxy.attempts.append(self.rfile.readline())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuse) as proxy:
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        proxy.attempts = []
        proxy.environ = {"NO_PROXY": "127.0.0.1", "HTTPS_PROXY": url, "HTTP_PROXY": url, "ALL_PROXY": url}
        proxy.environ.update({name.lower(): value for name, value in proxy.environ.items()})
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()

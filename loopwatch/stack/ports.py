"""Choosing and checking TCP ports."""

import errno
import secrets
import socket

from loopwatch.stack import StackError

# Below the range given to outgoing connections, one of which could take a server's port while it restarts.
_SERVICE_PORTS = range(20000, 32768)


def _bind(host: str, port: int) -> None:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))


def free_port() -> int:
    for _ in range(100):
        port = secrets.choice(_SERVICE_PORTS)
        try:
            _bind("127.0.0.1", port)
        except OSError:
            continue
        return port
    raise StackError("Cannot find a free port on 127.0.0.1.")


def require_free(host: str, port: int) -> None:
    if not 0 < port < 65536:
        raise StackError(f"--port must be from 1 to 65535, not {port}.")
    try:
        _bind(host, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StackError(f"Port {port} on {host} is in use. Choose another with --port.") from error
        raise StackError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Check --host and --port."
        ) from error

"""Serves the web part or the gateway with uvicorn: `python -m loopwatch.serve PART HOST PORT [FOLDER]`.

The web part is two processes on one port: see `handover`. With a folder, the gateway shares that port too.
"""

import multiprocessing
import resource
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.importer import import_from_string

from loopwatch.handover import SharingServer

# macOS's own libraries do not survive a fork.
_context = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
_BOTH: dict[str, Any] = {
    "lifespan": "on",
    "access_log": False,
    "log_level": "warning",
    "server_header": False,
    "backlog": 4096,  # A fleet reconnects all at once.
    "timeout_keep_alive": 75,  # A proxy keeps an idle connection for a minute.
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "web": {
        "app": "loopwatch.asgi:application",
        "timeout_graceful_shutdown": 1,  # Long polls are always open, so it always lasts its whole time.
        "ws_per_message_deflate": False,
        "ws_max_size": 65536,
    },
    "gateway": {
        "app": "loopwatch.gateway:application",
        "timeout_graceful_shutdown": 5,  # Storing its last events must fit in the ten seconds before a kill.
        "date_header": False,  # The upstream's passes.
    },
}


def _allow_many_sockets() -> None:
    """Each waiting poll holds a socket and each stream two, and the usual soft limit is 1,024 open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):  # macOS may allow less than its hard limit says.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _configure(part: str, host: str, port: int) -> uvicorn.Config:
    sys.setswitchinterval(0.0005)  # After each system call, the event loop waits this long for a busy thread.
    return uvicorn.Config(host=host, port=port, workers=1, **_BOTH, **_OPTIONS[part])


def _serve_web(host: str, port: int, folder: Path | None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # While the code loads, and when uvicorn raises it again at its end.
        signal.signal(number, signal.default_int_handler)
    ours, theirs = socket.socketpair()
    config = _configure("web", host, port)
    import_from_string(config.app)  # Before the forks, which share it.
    control = _context.Process(target=_serve_control, args=[host, port, folder, theirs, ours])
    control.start()
    try:
        theirs.close()
        import_from_string("monitor.web.renderers:children").start(_context)
        SharingServer(config, "web", ours, folder).run()
        sys.exit("The process that takes the polls has ended.")
    finally:
        ours.close()
        _kill_children(control)
        control.join()


def _serve_control(host: str, port: int, folder: Path | None, ours: socket.socket, theirs: socket.socket) -> None:
    theirs.close()
    try:
        _serve(SharingServer(_configure("web", host, port), "control", ours, folder))
    finally:
        _kill_children()


def _kill_children(*spared: BaseProcess) -> None:
    """Leaving would wait for them, and they for this process."""
    for child in set(multiprocessing.active_children()).difference(spared):
        child.kill()


def _serve(server: uvicorn.Server) -> None:
    with suppress(KeyboardInterrupt):
        server.run()
    if not server.started:
        sys.exit(1)


def main(part: str, host: str, port: str, folder: str = "") -> None:
    _allow_many_sockets()
    shared = Path(folder) if folder else None
    if part == "web":
        with suppress(KeyboardInterrupt):
            _serve_web(host, int(port), shared)
    else:
        config = _configure(part, host, int(port))
        _serve(SharingServer(config, "gateway", None, shared) if shared else uvicorn.Server(config))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Run a program with its agents watched, or check that this machine can send events and receive commands."""

import argparse
import sys
import time
import uuid

from ._http import RequestFailed, Server
from ._launch import run_module, run_script
from ._settings import read_settings
from ._wire import encode

_ANSWER_SECONDS = 10
_PROGRAM = "python -m loopwatch_sdk"
_USAGE = """%(prog)s SCRIPT [ARGUMENT ...]
       %(prog)s -m MODULE [ARGUMENT ...]
       %(prog)s check [--url URL]"""


def main() -> int:
    parser = argparse.ArgumentParser(prog=_PROGRAM, usage=_USAGE, description=__doc__)
    parser.add_argument("--url", help="for check: the server's address (default: LOOPWATCH_URL)")
    # Not through the parser: all that follows the program's name is the program's, `--help` and `--` included.
    match sys.argv[1:]:
        case ["check", *options]:
            return _check(parser.parse_args(options).url)
        case ["-m", module, *arguments]:
            return run_module(module, arguments)
        case [script, *arguments] if not script.startswith("-"):
            return run_script(script, arguments)
    parser.parse_known_args()
    return parser.error("name a script, -m MODULE or check. Options for Python itself go before -m loopwatch_sdk.")


def _check(url: str | None) -> int:
    settings = read_settings(url=url)
    if settings.key is None:
        print("FAILED: LOOPWATCH_KEY is not set. Set it to an agent key.")
        return 1
    server = Server(settings)
    trace = {"trace_id": f"check-{uuid.uuid4().hex}", "workflow": "loopwatch-check", "environment": "check"}
    events = [{**trace, "kind": "start"}, {**trace, "kind": "end", "status": "completed"}]
    print(f"Server: {server.url}")
    sent = _try(server, "Sending", "events", {"events": events})
    polled = _try(server, "Polling", "control", {"traces": [trace["trace_id"]], "wait": 1})
    return 0 if sent and polled else 1


def _try(server: Server, label: str, route: str, request: dict[str, object]) -> bool:
    began = time.monotonic()
    try:
        answer = server.post(route, encode({**request, "client": server.client}), _ANSWER_SECONDS)
        if answer.get("rejected"):
            raise RequestFailed(f"rejected: {answer['rejected']!r}")
    except RequestFailed as failure:
        print(f"{label}: FAILED ({failure})")
        return False
    print(f"{label}: ok ({time.monotonic() - began:.2f} s)")
    return True


if __name__ == "__main__":
    sys.exit(main())

"""The embedded Valkey. It only carries notices, so it keeps nothing on disk."""

from dataclasses import dataclass
from pathlib import Path

import redis

from loopwatch.stack import StackError
from loopwatch.stack.folder import write_private
from loopwatch.stack.process import Program
from loopwatch.stack.supervisor import Supervisor

# Advice on saving to disk, which is off, and news of a stop that was asked for.
_NOISE = ("Memory overcommit must be enabled", "scheduling shutdown", "User requested shutdown", "ready to exit")


@dataclass(frozen=True)
class Broker:
    folder: Path
    port: int
    password: str

    def url(self) -> str:
        return f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def start(self, supervisor: Supervisor, binaries: Path) -> None:
        # A file, because every user of the machine can read a command line.
        configuration = self.folder / "valkey.conf"
        lines = [
            "bind 127.0.0.1",
            f"port {self.port}",
            f"requirepass {self.password}",
            'save ""',
            "appendonly no",
            "maxmemory-policy noeviction",
            "loglevel warning",
        ]
        write_private(configuration, "\n".join(lines) + "\n")
        argv = [binaries / "valkey-server", configuration]
        supervisor.start(Program("broker", argv, cwd=self.folder, env={"LC_ALL": "C"}, noise=_NOISE), stage=0)
        if not supervisor.wait_ready("broker", self._is_ready, 60):
            raise StackError("Valkey did not start. Its own words are above.")

    def _is_ready(self) -> bool:
        try:
            with redis.Redis.from_url(self.url(), socket_timeout=1) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False

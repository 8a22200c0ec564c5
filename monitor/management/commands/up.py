from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from loopwatch.stack.folder import DataFolder
from loopwatch.stack.launcher import Address, Launcher
from monitor.management.base import FolderCommand


class Command(FolderCommand):
    help = "Run Loopwatch, with its own Postgres and Valkey unless DATABASE_URL and REDIS_URL are set."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="also run scripted agents, some of which loop")
        parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="the web server's port (default: %(default)s)")
        super().add_arguments(parser)

    def handle(self, *args: Any, demo: bool, host: str, port: int, data_dir: Path, **options: Any) -> None:
        Launcher(DataFolder(data_dir), Address(host, port), demo=demo).run()

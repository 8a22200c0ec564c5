from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from loopwatch.stack.folder import DataFolder
from loopwatch.stack.launcher import Launcher
from loopwatch.stack.parts import Address
from monitor.management.base import FolderCommand, add_address


class Command(FolderCommand):
    help = "Run Loopwatch, with its own Postgres and Valkey unless DATABASE_URL and REDIS_URL are set."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="also run scripted agents, some of which loop")
        add_address(parser)
        super().add_arguments(parser)

    def handle(self, *args: Any, demo: bool, host: str, port: int, data_dir: Path, **options: Any) -> None:
        Launcher(DataFolder(data_dir), Address(host, port), demo=demo).run()

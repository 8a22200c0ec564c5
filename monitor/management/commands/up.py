from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from loopwatch.stack import StackError
from loopwatch.stack.folder import DataFolder, default_data_dir
from loopwatch.stack.launcher import Address, Launcher


class Command(BaseCommand):
    help = "Run Loopwatch, with its own Postgres and Valkey unless DATABASE_URL and REDIS_URL are set."
    # The checks load the URLs, which need settings that only the children are given.
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="also run scripted agents, some of which loop")
        parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="the web server's port (default: %(default)s)")
        parser.add_argument(
            "--data-dir",
            type=Path,
            default=default_data_dir(),
            metavar="DIR",
            help="holds the database and generated secrets (default: %(default)s)",
        )

    def handle(self, *args: Any, demo: bool, host: str, port: int, data_dir: Path, **options: Any) -> None:
        try:
            Launcher(DataFolder(data_dir), Address(host, port), demo=demo).run()
        except (StackError, OSError) as error:
            raise CommandError(str(error)) from error

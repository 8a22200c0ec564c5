"""What the commands that work on a data folder share."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from loopwatch.stack import StackError
from loopwatch.stack.folder import default_data_dir


class FolderCommand(BaseCommand):
    # The checks load the URLs, which need settings that only the stack's own processes are given.
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--data-dir",
            type=Path,
            default=default_data_dir(),
            metavar="DIR",
            help="holds the database and generated secrets (default: %(default)s)",
        )

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except (StackError, OSError) as error:
            raise CommandError(str(error)) from error

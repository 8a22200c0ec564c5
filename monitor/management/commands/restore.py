from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from loopwatch.stack import backup
from loopwatch.stack.folder import DataFolder
from monitor.management.base import FolderCommand


class Command(FolderCommand):
    help = "Load a backup into the embedded database. Stop Loopwatch first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--replace", action="store_true", help="drop the database that the folder holds")
        super().add_arguments(parser)

    def handle(self, *args: Any, file: Path, data_dir: Path, replace: bool, **options: Any) -> None:
        backup.restore(DataFolder(data_dir), file, replace=replace)
        self.stdout.write(f"Restored {file} in {data_dir}. The next start migrates it, if it is from an older release.")

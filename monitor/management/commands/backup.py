from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from loopwatch.stack import backup
from loopwatch.stack.folder import DataFolder
from monitor.management.base import FolderCommand


class Command(FolderCommand):
    help = "Save the embedded database to a file. Loopwatch may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        super().add_arguments(parser)

    def handle(self, *args: Any, file: Path, data_dir: Path, **options: Any) -> None:
        backup.save(DataFolder(data_dir), file)
        self.stdout.write(f"Saved {file}, {file.stat().st_size / 1e6:.1f} MB.")

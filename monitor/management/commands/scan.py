import json
import sys
from typing import IO, Any, cast

import msgspec
from django.core.management.base import CommandParser
from rich.console import Console

from monitor.logs.command import LogCommand
from monitor.logs.reading import read_log
from monitor.logs.scanning import scan, show


class Command(LogCommand):
    help = "Find loops in log files, with no server. Exits 0 for no loop, 1 for a loop, 2 for unreadable input."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print one line of JSON for each trace")

    def handle(self, *args: Any, **options: Any) -> None:
        log = read_log(options["files"], self.warn)
        scanned = scan(log)
        if options["json"]:
            for trace in scanned:
                self.stdout.write(json.dumps(msgspec.to_builtins(trace)))
        elif scanned:
            self.stdout.ending = ""  # Rich ends its own lines.
            show(scanned, Console(file=cast("IO[str]", self.stdout), no_color=options["no_color"] or None))
        self.require_readable(log)
        if any(trace.has_loop for trace in scanned):
            sys.exit(1)

"""What `scan` and `send` share as commands."""

from django.core.management.base import BaseCommand, CommandError, CommandParser

from monitor.logs.reading import Log
from monitor.logs.scanning import printable

TROUBLE = 2  # The exit code when input cannot be read or sent.


class LogCommand(BaseCommand):
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "files", nargs="+", metavar="FILE", help="events as JSON Lines; .gz, or - for standard input"
        )

    def warn(self, message: str) -> None:
        self.stderr.write(printable(message))

    def fail(self, message: str) -> CommandError:
        return CommandError(printable(message), returncode=TROUBLE)

    def require_readable(self, log: Log) -> None:
        if log.unreadable:
            raise self.fail("; ".join(log.unreadable))

"""The entry point behind `manage.py` and the `loopwatch` command."""

import os

from django.core.management import execute_from_command_line


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "loopwatch.settings"
    execute_from_command_line()

"""The entry point behind `manage.py` and the `loopwatch` command."""

import os
import sys
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

# These would take a running stack's database for an external one, or use no database.
_STANDALONE = {"up", "run", "backup", "restore", "fetch_model"}


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "loopwatch.settings"
    if sys.argv[1:2] in (["scan"], ["send"]):
        # These need none of Django's apps, whose set-up would take longer than most scans.
        import_module(f"monitor.management.commands.{sys.argv[1]}").Command().run_from_argv(sys.argv)
        return
    if _STANDALONE.isdisjoint(sys.argv[1:2]):
        _join_running_stack()
    try:
        execute_from_command_line()
    except ImproperlyConfigured as error:
        if os.environ.get("DATABASE_URL") or "settings.DATABASES" not in str(error):
            raise
        sys.exit(
            "This command needs the database. Start Loopwatch first, and if it has a --data-dir, "
            "set LOOPWATCH_DATA_DIR to that folder. Or set DATABASE_URL."
        )


def _join_running_stack() -> None:
    """Let a command such as `changepassword` reach the stack that `up` is running, with nothing exported."""
    from loopwatch.stack.folder import DataFolder, default_data_dir

    running = DataFolder(default_data_dir()).running_environment()
    if os.environ.get("DATABASE_URL", "") in ("", running.get("DATABASE_URL")):
        os.environ.update({name: value for name, value in running.items() if not os.environ.get(name)})

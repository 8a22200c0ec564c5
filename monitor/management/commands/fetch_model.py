import contextlib
import os
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from loopwatch import environment
from monitor.analysis import embedding


class Command(BaseCommand):
    help = "Download the embedding model that finds reworded loops, unless it is here already."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--optional", action="store_true", help="only warn of a failure, and after one do not try again"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        # Without this note, a machine that cannot reach Hugging Face would wait for it at every start.
        failed = embedding.model_dir() / "download-failed"
        if options["optional"] and (not environment.semantic() or os.path.exists(failed)):
            return
        try:
            embedding.fetch(self.stdout.write)
        except embedding.ModelError as error:
            if not options["optional"]:
                raise CommandError(f"No embedding model: {error}.") from error
            self.stderr.write(f"Warning: reworded loops will go unseen: {error}. To retry: manage.py fetch_model")
            if error.__cause__:
                with contextlib.suppress(OSError):
                    failed.parent.mkdir(parents=True, exist_ok=True)
                    failed.touch()
            return
        with contextlib.suppress(OSError):
            failed.unlink()
        if options["verbosity"] and not options["optional"]:
            self.stdout.write(f"The model is in {embedding.model_dir()}.")

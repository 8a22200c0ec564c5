"""Installs programs from conda-forge, once: Postgres and Valkey, into the cache folder.

It runs as a process of its own, because rattler can crash while the interpreter exits.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from loopwatch.stack.folder import cache_dir
from loopwatch.stack.process import Program
from loopwatch.stack.supervisor import Supervisor

# A cluster opens under no other major version of Postgres.
_PACKAGES = ["postgresql=17", "valkey-server"]
_PREFIX = "postgres17-valkey"
_MARKER = "installed"


def binaries(supervisor: Supervisor) -> Path:
    """The folder that holds `postgres` and `valkey-server`. Only the first call on a machine needs the network."""
    prefix = cache_dir() / _PREFIX
    if not (prefix / _MARKER).exists():
        argv: list[str | Path] = [sys.executable, "-u", "-m", __name__, prefix, *_PACKAGES]
        supervisor.run(
            Program("download", argv, cwd=Path(__file__).parents[2]),
            f"Cannot install Postgres and Valkey in {prefix.parent}. The first start needs to reach conda-forge, "
            "unless DATABASE_URL and REDIS_URL name servers of your own.",
            quiet=False,
        )
    return prefix / "bin"


async def _install(prefix: Path, packages: list[str]) -> None:
    import rattler  # Here, so that the launcher never loads it.
    from rattler.install import InstallerReporter

    print(f"Looking up {', '.join(packages)} on conda-forge (first time only).")
    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Downloading {len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB.")

    class Progress(InstallerReporter):
        done = 0

        def on_link_start(self, operation: int, package_name: str) -> int:
            self.done += 1
            print(f"{self.done}/{len(records)} {package_name}")
            return operation

    progress = Progress()  # type: ignore[abstract]  # Rattler's other callbacks are optional.
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False, reporter=progress)


def _main(prefix: Path, packages: list[str]) -> None:
    os.umask(0o022)  # Under root, `nobody` has to run these.
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "download.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two stacks may have their first start at once.
        if not (prefix / _MARKER).exists():
            # The path is baked into the programs, so they are installed in place, over any half-done attempt.
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(prefix, packages))
            (prefix / _MARKER).touch()


if __name__ == "__main__":
    try:
        _main(Path(sys.argv[1]), sys.argv[2:])
    except Exception as error:
        print(error)
        os._exit(1)
    os._exit(0)

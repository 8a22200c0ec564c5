"""Runs benchmarks and prints one table. The exit status is 1 if a target was missed, and 2 on an error."""

import argparse
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks import BenchmarkError, Row, comparison

BENCHMARKS = (
    "baselines",
    "detection",
    "sdk",
    "otlp",
    "backlog",
    "gateway",
    "fleet",
    "console",
    "pages",
    "caps",
    "erasure",
    "scale",
    "upgrade",
)
COMPARABLE = ("backlog", "otlp", "fleet")  # They run in any checkout, and their rows have a `value`.
_VERDICTS = {True: "met", False: "missed", None: ""}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument(
        "--log",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="FILE",
        help="events as JSON Lines, each trace's in order, for `detection` to read instead of its generated mix",
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=10,
        help="how long `fleet` holds its load. Under 10, the default, it is a short run and cannot show flatness",
    )
    parser.add_argument("--port", type=int, help="on which `fleet` starts Loopwatch; by default a free one")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="CHECKOUT",
        help=f"also run another checkout's server, in turns with this one's, for {', '.join(COMPARABLE)}",
    )
    parser.add_argument("--runs", type=int, default=3, help="of each checkout, with --against; by default 3")
    options = parser.parse_args()
    names = options.names or (COMPARABLE if options.against else BENCHMARKS)
    if not 0.25 <= options.minutes <= 24 * 60:
        parser.error("--minutes must be from 0.25 to 1440")
    arguments = {"detection": [options.log], "fleet": [options.minutes, options.port]}
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]}; there are: {', '.join(BENCHMARKS)}")
    if options.against and not (options.against / "loopwatch/__main__.py").is_file():
        parser.error(f"{options.against} is not a checkout of Loopwatch")
    if options.against and not set(names) <= set(COMPARABLE):
        parser.error(f"--against works with: {', '.join(COMPARABLE)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    rows: list[Row] = []
    try:
        for name in names:
            print(f"Running {name}.", file=sys.stderr)
            run = partial(import_module(f"benchmarks.{name}").run, *arguments.get(name, []))
            for row in comparison.compare(run, options.against, options.runs) if options.against else run():
                rows.append(row)
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 2
    finally:
        if rows:
            _print(rows)
    return int(any(row.met is False for row in rows))


def _print(rows: list[Row]) -> None:
    table = Table("Measure", "Result", "Target", "", box=None)
    for row in rows:
        table.add_row(row.measure, row.result, row.target, _VERDICTS[row.met])
    Console(markup=False, width=None if sys.stdout.isatty() else 200).print(table)


if __name__ == "__main__":
    sys.exit(main())

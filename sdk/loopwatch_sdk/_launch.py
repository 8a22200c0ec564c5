"""Runs the host's program as `python` itself would, with every framework watched."""

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ._errors import Halted, Stop
from ._instrument import instrument


def run_module(name: str, arguments: list[str]) -> int:
    sys.argv[:] = ["-m", *arguments]
    return _run(lambda main: _run_as_main(name, sets_argv=True))


def run_script(path: str, arguments: list[str]) -> int:
    sys.argv[:] = [path, *arguments]
    location = os.path.abspath(path)
    has_own_entry = not getattr(sys.flags, "safe_path", sys.flags.isolated)  # `-m` put the working folder there.
    if pkgutil.get_importer(location) is not None:  # A folder or a zip file.
        sys.path[: int(has_own_entry)] = [location]
        return _run(lambda main: _run_as_main("__main__", sets_argv=False))
    loader = SourceFileLoader("__main__", location)
    try:
        source = loader.get_data(location)
    except OSError as error:
        print(f"python -m loopwatch_sdk: cannot open {path!r}: {error.strerror}", file=sys.stderr)
        return 2
    if has_own_entry:
        sys.path[0] = os.path.dirname(os.path.realpath(path))

    def execute(main: ModuleType) -> None:
        vars(main).update(__file__=location, __loader__=loader, __cached__=None)
        exec(compile(source, location, "exec", dont_inherit=True), vars(main))

    return _run(execute)


def _run_as_main(name: str, *, sets_argv: bool) -> None:
    # What the interpreter calls. The public functions take `__main__` away again, while threads may still need it.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run(execute: Callable[[ModuleType], None]) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    instrument()
    try:
        execute(main)
    except (Halted, Stop) as halt:
        reason = "".join(character if character.isprintable() else " " for character in str(halt))
        print(f"Loopwatch stopped this run: {reason}", file=sys.stderr)
    except Exception as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, traceback
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    else:
        return 0
    return 1

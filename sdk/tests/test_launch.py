import pytest

LAUNCH = ["-m", "loopwatch_sdk"]
SELF_PORTRAIT = """
import atexit, pickle, sys
import sibling

class Order: ...

print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name, type(__builtins__))
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Order())))))
sys.exit(7)
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop").mkdir()
    for folder in (tmp_path, tmp_path / "shop"):
        (folder / "sibling.py").touch()
    return tmp_path / "shop" / "__main__.py"


@pytest.mark.parametrize("program", [["shop/__main__.py"], ["shop"], ["-m", "shop"]])
def test_a_program_sees_what_plain_python_shows_it(python, app, program):
    app.write_text(SELF_PORTRAIT)
    args = [*program, "--help", "--", "check", "-m", "two words"]
    plain, watched = python(args=args), python(args=[*LAUNCH, *args])
    assert (watched.returncode, watched.stdout, watched.stderr) == (7, plain.stdout, "")
    assert "__main__.Order" in watched.stdout


@pytest.mark.parametrize(
    "source",
    [b"1 / 0", b"def broken(:", b"raise SystemExit('no')", b"# coding: latin-1\nprint(ord('\xe9'))", b"\xef\xbb\xbf1"],
)
def test_a_program_ends_as_under_plain_python(python, app, source):
    app.write_bytes(source)
    plain, watched = python(args=[app]), python(args=[*LAUNCH, app])
    assert (watched.returncode, watched.stdout, watched.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_frameworks_are_hooked_before_the_first_line(python, app):
    app.write_text("import sys\nprint(type(sys.meta_path[0]).__module__)")
    assert python(args=[*LAUNCH, app]).stdout == "loopwatch_sdk._instrument\n"


def test_an_uncaught_halt_is_one_line(python, app):
    app.write_text("import loopwatch_sdk\nraise loopwatch_sdk.Halted('too\\ncostly\\x1b')")
    done = python(args=[*LAUNCH, app])
    assert (done.returncode, done.stderr) == (1, "Loopwatch stopped this run: too costly \n")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ([], 2, "name a script"),
        (["-m"], 2, "name a script"),
        (["-u", "app.py"], 2, "Options for Python itself"),
        (["absent.py"], 2, "cannot open 'absent.py'"),
        (["-m", "absent"], 1, "No module named absent"),
    ],
)
def test_a_wrong_command_names_the_cause(python, app, args, status, words):
    done = python(args=[*LAUNCH, *args])
    assert done.returncode == status
    assert words in done.stderr
    assert "Traceback" not in done.stderr

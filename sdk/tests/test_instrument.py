import types

import pytest

import loopwatch_sdk as loopwatch
from loopwatch_sdk.integrations import _core


def test_no_adapter_is_loaded_until_its_framework_is(python):
    done = python("""
        import sys
        loopwatch.instrument()
        print([name for name in sys.modules if "autogen" in name])
    """)

    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_a_module_that_only_shares_a_frameworks_name_imports_with_one_warning(python, tmp_path):
    (tmp_path / "autogen.py").write_text("answer = 42")

    done = python("""
        loopwatch.instrument()
        import autogen
        loopwatch.instrument()
        print(autogen.answer, type(autogen.__loader__).__name__)
    """)

    assert done.stdout == "42 SourceFileLoader\n"
    assert done.stderr.count("could not hook autogen") == 1


@pytest.mark.parametrize(
    "broken", [lambda: 1 / 0, lambda: _core.ModelCall(loopwatch.current_run(), {}, read=lambda response: 1 / 0)]
)
def test_an_adapters_bug_does_not_reach_the_host(caplog, broken):
    framework = types.SimpleNamespace(ask=lambda: "answer")
    _core.patch(framework, "ask", broken)

    with loopwatch.trace("host"):
        assert [framework.ask(), framework.ask()] == ["answer", "answer"]

    assert caplog.text.count("adapter failed") == 1

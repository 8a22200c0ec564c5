from tests.frameworks.conformance import Conformance


class TestClassicAutoGen(Conformance):
    environment = "classic"
    module = "with_autogen_classic"
    framework = "autogen"
    forms = ("run", "run_async", "run_stream", "run_in_its_own_thread")

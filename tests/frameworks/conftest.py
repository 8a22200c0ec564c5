import json
import os
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from tests.frameworks.host import HERE, NO_TELEMETRY, python_of
from tests.support.model_server import ModelServer
from tests.support.waiting import until


class Program:
    """A script of `programs/`, run in a framework's own environment. Its last line of output is JSON."""

    def __init__(self, stack, model, log, environment, script, args):
        self.stack, self.model, self._log = stack, model, log
        self.workflow = f"chat-{uuid.uuid4().hex[:8]}"
        environ = {**os.environ, **stack.env, **model.env, **NO_TELEMETRY, "LOOPWATCH_WORKFLOW": self.workflow}
        with log.open("w") as output:
            argv = [python_of(environment), HERE / "programs" / script, *args]
            self.process = subprocess.Popen(argv, env=environ, stdout=output, stderr=output, cwd=log.parent)

    @property
    def output(self):
        return self._log.read_text()

    def traces(self):
        path = f"/api/v1/traces?workflow={self.workflow}"
        return self.stack.request("GET", path, key=self.stack.operator_key).json()["items"]

    def trace_id(self):
        until(lambda: self.traces() or self.process.poll() is not None, timeout=120)
        assert self.traces(), self.output
        return self.traces()[0]["trace_id"]

    def finish(self):
        assert self.process.wait(120) == 0, self.output
        assert "Traceback" not in self.output, self.output
        return json.loads(self.output.splitlines()[-1])


@pytest.fixture
def launch(stack, tmp_path):
    with ExitStack() as cleanup:

        def launch(environment, script, *args, model, delay=0.0):
            server = cleanup.enter_context(ModelServer(model, delay))
            program = Program(stack, server, tmp_path / f"{uuid.uuid4().hex}.log", environment, script, args)
            cleanup.callback(program.process.wait)
            cleanup.callback(program.process.kill)
            return program

        yield launch

"""Report an AI agent's steps to Loopwatch, and stop when it is halted."""

from ._client import flush, init
from ._errors import Halted, LimitExceeded
from ._instrument import instrument
from ._run import Run, current_run
from ._tool import tool
from ._trace import carry, trace

__all__ = ["Halted", "LimitExceeded", "Run", "carry", "current_run", "flush", "init", "instrument", "tool", "trace"]

# Tracebacks and pickles then name the public path, which outlives any private module.
Halted.__module__ = LimitExceeded.__module__ = __name__

"""What `forking` loads once for all the parts. None of it may start a thread or open a connection."""

import gc
import os
import signal
from importlib import import_module

# A signal to the launcher's group must not end this process, which alone learns how each part has ended.
os.setpgid(0, 0)
signal.signal(signal.SIGTERM, signal.SIG_IGN)

import_module("setproctitle").getproctitle()  # It finds the title by the environment, which must not have changed.
gc.disable()
for module in (
    "celery.bin.celery",
    "celery.apps.worker",
    "kombu.transport.redis",
    "loopwatch.handover",
    "loopwatch.asgi",
    "monitor.tasks",
):
    import_module(module)
gc.freeze()  # The collector would write to every loaded object, and so copy the pages that the parts share.
gc.enable()

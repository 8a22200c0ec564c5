"""The plain `anthropic` client: Messages. `_clients` says why it is patched."""

from typing import Any

from . import _clients, _core
from ._dialects import Messages


def install(anthropic: Any) -> None:
    _core.check_version("anthropic", "2")
    # Where `request` is what turns the host's objects and iterators into JSON, the hook must come after it.
    prepares_late = hasattr(anthropic._base_client.SyncAPIClient, "_copy_and_prepare")
    _clients.hook(anthropic, "_request" if prepares_late else "request", {"/v1/messages": Messages()})

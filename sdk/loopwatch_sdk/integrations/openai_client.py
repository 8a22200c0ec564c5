"""The plain `openai` client: Chat Completions and Responses. `_clients` says why it is patched."""

from typing import Any

from . import _clients, _core
from ._dialects import ChatCompletions, Responses


def install(openai: Any) -> None:
    _core.check_version("openai", "2", "3")
    _clients.hook(openai, "request", {"/chat/completions": ChatCompletions(), "/responses": Responses()})

"""Phidata: `phi.agent.Agent`, alone or leading a team.

It patches, because Phidata has no global hook. `Model.response` stays as it is: the tool loop recurses through it, and
a frame more would make it overflow sooner.
"""

import functools
import importlib
import inspect
from typing import Any

from .._run import current
from .._wrap import Scope
from . import _core, _phi_family


def install(module: Any) -> None:
    _core.check_version("phidata", "2.7")
    model = importlib.import_module("phi.model.base").Model
    for prefix in ("", "a"):
        _core.patch(module.Agent, f"{prefix}run", _whole_run)
        _core.patch(module.Agent, f"_{prefix}run", _streamed_run)
    _phi_family.patch_models(model, _patch_invoker)
    _core.patch(model, "run_function_calls", _phi_family.new_batch)
    _core.patch(model, "deactivate_function_calls", _limit)
    _core.patch(importlib.import_module("phi.tools.function").FunctionCall, "execute", _tool_call)


def _whole_run(agent: Any, /, message: Any = None, **options: Any) -> Scope | None:
    """Without streaming, `_run` is a generator that is left unfinished, so its end cannot raise a halt."""
    return None if options.get("stream") and agent.is_streamable else _run(agent, message, options)


def _streamed_run(agent: Any, /, message: Any = None, **options: Any) -> Scope | None:
    return _run(agent, message, options) if options.get("stream") else None


def _run(agent: Any, message: Any, options: dict[str, Any]) -> Scope:
    task = (options.get("messages") or [None])[-1] if message is None else message
    task = task.get("content", task) if isinstance(task, dict) else getattr(task, "content", task)
    return _phi_family.AgentRun("phidata", agent, task, agent.session_id)


def _patch_invoker(model_class: Any, name: str) -> None:
    method = getattr(model_class, name)
    opens_later = "stream" in name and not (inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method))
    _core.patch(model_class, name, functools.partial(_model_call, opens_later))


def _model_call(opens_later: bool, model: Any, /, messages: Any = None, *args: Any, **kwargs: Any) -> Scope | None:
    if (run := current.get()) is None or _core.in_model_call():
        return None
    if opens_later or not isinstance(messages, list):  # The client's own hook, if it has one, sees that call whole.
        return _core.Checkpoint(run)
    inner = _phi_family.agent_run()
    message_class = importlib.import_module("phi.model.message").Message
    own = inner is None or model is inner.owner.model
    return _phi_family.Invocation(run, model, messages, message_class, _read, own=own)


def _read(parts: list[Any]) -> tuple[dict[str, Any], str]:
    """The parts are the provider's own. Those in OpenAI's and Anthropic's forms are understood."""
    usage = next((part.usage for part in reversed(parts) if getattr(part, "usage", None)), None)
    if hasattr(usage, "cache_read_input_tokens"):
        return _read_anthropic(parts[0])
    choices = [part.choices[0] for part in parts if getattr(part, "choices", None)]
    texts = [(getattr(choice, "delta", None) or choice.message).content for choice in choices]
    tokens = {
        "input_tokens": getattr(usage, "prompt_tokens", None),
        "output_tokens": getattr(usage, "completion_tokens", None),
        "cached_tokens": getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", None),
    }
    return tokens, "".join(text for text in texts if isinstance(text, str))


def _read_anthropic(message: Any) -> tuple[dict[str, Any], str]:
    usage = message.usage
    cached = usage.cache_read_input_tokens or 0
    total = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
    text = "".join(block.text for block in message.content if block.type == "text")
    return {"input_tokens": total, "output_tokens": usage.output_tokens, "cached_tokens": cached}, text


def _tool_call(call: Any, /) -> Scope | None:
    return _phi_family.tool_call(call, is_delegation=call.function.name.startswith("transfer_task_to_"))


def _limit(model: Any, /) -> None:
    if inner := _phi_family.agent_run():
        inner.reached_cap(f"Tool call limit ({model.tool_call_limit}) reached")

"""Events as an agent would send them."""

import secrets


def new_id(prefix="trace"):
    return f"{prefix}-{secrets.token_hex(6)}"


def message(trace_id, content="hello", **fields):
    return {"trace_id": trace_id, "kind": "message", "agent": "assistant", "content": content, **fields}


def end(trace_id, status="completed", **fields):
    return {"trace_id": trace_id, "kind": "end", "status": status, **fields}


def model_call(trace_id, model="gpt-4o", input_tokens=1000, output_tokens=100, **fields):
    tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return {"trace_id": trace_id, "kind": "llm", "model": model, **tokens, **fields}


def failing_calls(trace_id, count=8, tool="charge", **fields):
    """A plain loop: one call, failing the same way each time."""
    call = {"kind": "tool", "agent": "cashier", "tool": tool, "args": {"order": 7}, "error": "connection refused"}
    return [{"trace_id": trace_id, **call, **fields} for _ in range(count)]


AWKWARD_IDS = [
    *("a/b", "/lead/and/trail/", "a//b", "a/../b", "what?x=1#y", "two words ", "订单/42", "100%", "%2F"),
    *("job/halt", "line\nbreak", "<b>&\"'", "back\\slash", "x" * 190),
]

"""A hand-written agent on the `anthropic` client, whose search never finds anything.

Run it with `python -m loopwatch_sdk examples/anthropic_loop.py`.
"""

from anthropic import Anthropic

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def search(query: str) -> str:
    return "No results found."


client = Anthropic()
messages = [{"role": "user", "content": "Where is my order?"}]
for _ in range(100):
    reply = client.messages.create(
        model="claude-haiku-4-5",
        max_tokens=500,
        system="Keep searching until you find the order.",
        messages=messages,
        tools=[{"name": "search", "description": "Search the order book.", "input_schema": SCHEMA}],
    )
    calls = [block for block in reply.content if block.type == "tool_use"]
    if not calls:
        print(reply.content[0].text)
        break
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": search(**call.input)} for call in calls]
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

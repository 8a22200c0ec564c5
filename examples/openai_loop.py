"""A hand-written agent on the `openai` client, whose search never finds anything.

Run it with `python -m loopwatch_sdk examples/openai_loop.py`.
"""

import json

from openai import OpenAI

PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
SEARCH = {"name": "search", "description": "Search the order book.", "parameters": PARAMETERS}


def search(query: str) -> str:
    return "No results found."


client = OpenAI()
messages = [
    {"role": "system", "content": "Keep searching until you find the order."},
    {"role": "user", "content": "Where is my order?"},
]
for _ in range(100):
    completion = client.chat.completions.create(
        model="gpt-4o", messages=messages, tools=[{"type": "function", "function": SEARCH}]
    )
    message = completion.choices[0].message
    if not message.tool_calls:
        print(message.content)
        break
    messages.append(message)
    for call in message.tool_calls:
        result = search(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

"""Hand-written loops on the plain client, in either of its major versions."""

import asyncio
import json

import openai
from common import KEY, MODEL, PROMPT, QUESTION, search

from loopwatch_sdk.integrations import _unwrapped

_unwrapped.ANSWERED_SECONDS = 1.5

PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string"}},
    "required": ["query"],
    "additionalProperties": False,
}
SEARCH = {"name": "search", "parameters": PARAMETERS, "strict": True}
CHAT = {"model": MODEL, "tools": [{"type": "function", "function": SEARCH}]}
RESPONSES = {"model": MODEL, "instructions": PROMPT, "tools": [{"type": "function", **SEARCH}]}


def _client(url, kind=openai.OpenAI):
    return kind(base_url=url, api_key=KEY)


def _opening():
    return [{"role": "system", "content": PROMPT}, {"role": "user", "content": QUESTION}]


def _result(arguments, tool=search):
    try:
        return tool(**json.loads(arguments))
    except LookupError as error:
        return f"Error: {error}"


def _results(message, tool=search):
    calls = message.tool_calls
    return [{"role": "tool", "tool_call_id": c.id, "content": _result(c.function.arguments, tool)} for c in calls]


def _chat(ask, cap, tool=search):
    messages = _opening()
    for _ in range(cap):
        message = ask(messages).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *_results(message, tool)]
    return None


async def _async_chat(ask, cap):
    messages = _opening()
    for _ in range(cap):
        message = (await ask(messages)).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *_results(message)]
    return None


def run(url, cap):
    client = _client(url)
    return _chat(lambda messages: client.chat.completions.create(messages=messages, **CHAT), cap)


async def run_async(url, cap):
    create = _client(url, openai.AsyncOpenAI).chat.completions.create
    return await _async_chat(lambda messages: create(messages=messages, **CHAT), cap)


def run_stream(url, cap):
    def ask(messages):
        with client.chat.completions.stream(messages=messages, **CHAT) as stream:
            return stream.get_final_completion()

    client = _client(url)
    return _chat(ask, cap)


async def run_async_stream_in_new_tasks(url, cap):
    async def ask(messages):
        async with client.chat.completions.stream(messages=messages, **CHAT) as stream:
            return await stream.get_final_completion()

    client = _client(url, openai.AsyncOpenAI)
    return await _async_chat(lambda messages: asyncio.create_task(ask(messages)), cap)


def run_raw_parse_trimmed(url, cap):
    def ask(messages):
        last_turn = max((n for n, message in enumerate(messages) if not isinstance(message, dict)), default=1)
        return parse(messages=iter([messages[0], *messages[last_turn:]]), **CHAT).parse()

    parse = _client(url).chat.completions.with_raw_response.parse
    return _chat(ask, cap)


def _output(call):
    return {"type": "function_call_output", "call_id": call.call_id, "output": _result(call.arguments)}


def run_responses(url, cap):
    client, history = _client(url), [{"role": "user", "content": QUESTION}]
    for _ in range(cap):
        response = client.responses.create(input=history, **RESPONSES)
        if response.output_text:
            return response.output_text
        for call in response.output:
            history += [call, _output(call)]
    return None


async def run_stored_responses_stream(url, cap):
    client, request = _client(url, openai.AsyncOpenAI), {"input": QUESTION}
    for _ in range(cap):
        async with client.responses.stream(**request, **RESPONSES) as stream:
            response = await stream.get_final_response()
        if response.output_text:
            return response.output_text
        request = {"previous_response_id": response.id, "input": [_output(call) for call in response.output]}
    return None

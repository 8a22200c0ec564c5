"""Hand-written loops on the plain client, in either of its major versions."""

import asyncio
import gc
import json
from unittest import mock

import openai
import pydantic
from common import KEY, MODEL, PROMPT, QUESTION, search

import loopwatch_sdk as loopwatch
from loopwatch_sdk.integrations import _core, _unwrapped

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


def chunks(url):
    """Twice, since the first call learns what the server accepts."""
    create = _client(url).chat.completions.create
    streams = [create(messages=_opening(), stream=True, **CHAT) for _ in range(2)]
    return [[type(stream).__name__, *(len(chunk.choices) for chunk in stream)] for stream in streams]


def leave_streams(url):
    """Returns the model calls that were recorded after each way of leaving."""
    client, counts = _client(url), []
    for leave in (lambda stream: stream.close(), lambda stream: (next(stream), stream.close()), lambda stream: None):
        leave(client.chat.completions.create(messages=_opening(), stream=True, **CHAT))
        gc.collect()
        counts.append(sum(not conversation.is_busy for conversation in loopwatch.current_run()._conversations))
    return counts


class Order(pydantic.BaseModel):
    number: int


def parse_order(url):
    return _client(url).chat.completions.parse(model=MODEL, messages=_opening(), response_format=Order)


def run_and_report_by_hand(url):
    def ask(messages):
        answer = client.chat.completions.create(messages=messages, **CHAT)
        run.llm(MODEL, input_tokens=answer.usage.prompt_tokens, output_tokens=answer.usage.completion_tokens)
        return answer

    client = _client(url)
    with loopwatch.trace() as run:
        run.message(QUESTION, role="human")
        run.message(_chat(ask, 50, loopwatch.tool("look_up")(search)))
        run.llm("another-model", input_tokens=1, output_tokens=1)


def run_as_text(url, style, swallows=False):
    """No tool calls: each observation goes back as the user's words."""
    client, messages = _client(url), _opening()
    for _ in range(50):
        try:
            text = client.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content
        except Exception:
            if swallows:
                continue
            raise
        if not text.startswith("Search"):
            return text
        if style == "scratchpad":
            messages = [{"role": "user", "content": f"{messages[-1]['content']}\n{text}\nNothing."}]
        else:
            said = {"role": "assistant", "content": f"Clerk: {text}" if style == "reworded" else text}
            messages = [
                *(messages[:2] if style == "trimmed" else messages),
                said,
                {"role": "user", "content": "Nothing."},
            ]
    return None


def one_off_calls_around_a_loop(url):
    def ask(messages):
        for _ in range(4):
            client.chat.completions.create(model=MODEL, messages=_opening())
        held.append(len(_unwrapped.conversations))
        return client.chat.completions.create(messages=messages, **CHAT)

    client, held = _client(url), []
    with mock.patch.object(_unwrapped, "MOST_CONVERSATIONS", len(_unwrapped.conversations) + 3):
        _chat(ask, 50)
        return max(held) <= _unwrapped.MOST_CONVERSATIONS


def run_in_a_frameworks_call(url):
    with loopwatch.trace() as run, _core.ModelCall(run, {"model": "theirs"}, lambda response: {}):
        return _client(url).chat.completions.create(messages=_opening(), **CHAT).choices[0].message.content

"""Classic AutoGen in the form named by the first argument. Prints how each chat ended."""

import asyncio
import contextlib
import json
import sys

import loopwatch_sdk as loopwatch

FORM, OPTIONS = sys.argv[1], sys.argv[2:]

if "late" not in OPTIONS:
    loopwatch.instrument()
    loopwatch.instrument()
    assert "autogen" not in sys.modules

import autogen  # noqa: E402


def agent(name, model="gpt-4o", **options):
    return autogen.ConversableAgent(
        name,
        llm_config=model and {"config_list": [{"model": model, "stream": "stream" in OPTIONS}]},
        human_input_mode="NEVER",
        is_termination_msg=lambda message: "TERMINATE" in (message.get("content") or ""),
        **{"max_consecutive_auto_reply": 2 if "capped" in OPTIONS else 1000, **options},
    )


def look_up(order: int) -> str:
    if order < 0:
        raise LookupError("no such order")
    return f"Order {order} has shipped."


@loopwatch.tool
async def weigh(order: int) -> str:
    return f"Order {order} weighs 2 kg."


def pair(model="gpt-4o"):
    user, assistant = agent("user", model=False), agent("assistant", model)
    for tool in (look_up, weigh):
        autogen.register_function(tool, caller=assistant, executor=user, description=tool.__name__)
    if "late" in OPTIONS:
        loopwatch.instrument()
    return user, assistant


def group():
    members = [agent(name) for name in ("planner", "coder", "tester")]
    chat = autogen.GroupChat(members, messages=[], max_round=3 if "capped" in OPTIONS else 1000)
    llm_config = {"config_list": [{"model": "gpt-4o-mini"}]}
    return members[0], autogen.GroupChatManager(chat, llm_config=llm_config, silent=True)


async def outcome(chat):
    try:
        return (await chat).summary
    except loopwatch.Halted as halt:
        return f"halted: {halt.reason}"


async def two_at_once():
    chats = [pair(model) for model in ("gpt-4o", "gpt-4o-mini")]
    return await asyncio.gather(*(outcome(user.a_initiate_chat(other, message="Go.")) for user, other in chats))


def chat():
    if FORM == "two":
        return asyncio.run(two_at_once())
    sender, recipient = group() if "group" in OPTIONS else pair()
    if FORM == "sync":
        return sender.initiate_chat(recipient, message="Where is my order?").summary
    if FORM == "async":
        return asyncio.run(sender.a_initiate_chat(recipient, message="Where is my order?")).summary
    response = sender.run(recipient, message="Where is my order?")
    response.process()
    return response.summary


try:
    with loopwatch.trace() if "joined" in OPTIONS else contextlib.nullcontext():
        result = chat()
except loopwatch.Halted as halt:
    result = f"halted: {halt.reason}"
loopwatch.flush(60)
print(json.dumps(result))

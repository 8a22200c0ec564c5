from unittest import mock

import autogen
from common import KEY, MODEL, PROMPT, QUESTION, search

import loopwatch_sdk as loopwatch


def _pair(url, cap, stream=False):
    config = {"config_list": [{"model": MODEL, "base_url": url, "api_key": KEY, "stream": stream}]}
    support = autogen.ConversableAgent("support", PROMPT, llm_config=config, human_input_mode="NEVER", silent=True)
    user = autogen.ConversableAgent(
        "user",
        human_input_mode="NEVER",
        max_consecutive_auto_reply=cap,
        is_termination_msg=lambda message: not message.get("tool_calls"),
        silent=True,
    )
    autogen.register_function(search, caller=support, executor=user, description=search.__doc__)
    return user, support


def run(url, cap):
    user, support = _pair(url, cap)
    return user.initiate_chat(support, message=QUESTION).summary


async def run_async(url, cap):
    user, support = _pair(url, cap)
    return (await user.a_initiate_chat(support, message=QUESTION)).summary


def run_stream(url, cap):
    user, support = _pair(url, cap, stream=True)
    return user.initiate_chat(support, message=QUESTION).summary


def run_in_its_own_thread(url, cap):
    user, support = _pair(url, cap)
    response = user.run(support, message=QUESTION)
    response.process()
    return response.summary


def _speaker(url, name):
    config = {"config_list": [{"model": MODEL, "base_url": url, "api_key": KEY}]}
    return autogen.ConversableAgent(name, llm_config=config, human_input_mode="NEVER", silent=True)


def _group(url, cap):
    members = [_speaker(url, name) for name in ("planner", "coder", "tester")]
    chat = autogen.GroupChat(members, messages=[], max_round=cap)
    return members[0], autogen.GroupChatManager(chat, llm_config=members[0].llm_config, silent=True)


def group(url, cap):
    planner, manager = _group(url, cap)
    return planner.initiate_chat(manager, message=QUESTION).summary


async def group_async(url, cap):
    planner, manager = _group(url, cap)
    return (await planner.a_initiate_chat(manager, message=QUESTION)).summary


def nested(url, cap):
    user, support = _pair(url, cap)
    support.register_nested_chats([{"recipient": _speaker(url, "clerk"), "max_turns": cap}], trigger=user)
    return user.initiate_chat(support, message=QUESTION).summary


def with_a_person(url):
    user = autogen.ConversableAgent("user", human_input_mode="ALWAYS", silent=True)
    with mock.patch("builtins.input", side_effect=["Shorter.", "exit"]):
        user.initiate_chat(_speaker(url, "support"), message=QUESTION)


def with_a_watched_async_tool(url):
    @loopwatch.tool
    async def weigh(order: int) -> str:
        return "2 kg"

    user, support = _pair(url, 5)
    autogen.register_function(weigh, caller=support, executor=user, description="Weigh an order.")
    return user.initiate_chat(support, message=QUESTION).summary

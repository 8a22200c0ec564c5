import autogen
from common import KEY, MODEL, PROMPT, QUESTION, search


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

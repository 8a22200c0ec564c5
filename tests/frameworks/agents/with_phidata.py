from common import KEY, MODEL, PROMPT, QUESTION, search
from phi.agent import Agent
from phi.model.openai import OpenAIChat

import loopwatch_sdk as loopwatch


def _model(url):
    return OpenAIChat(id=MODEL, base_url=url, api_key=KEY, max_retries=0)


def _agent(url, cap=None, tool=search):
    return Agent(name="support", model=_model(url), system_prompt=PROMPT, tools=[tool], tool_call_limit=cap)


def run(url, cap):
    return _agent(url, cap).run(QUESTION).content


async def run_async(url, cap):
    return (await _agent(url, cap).arun(QUESTION)).content


def run_stream(url, cap):
    return "".join(part.content for part in _agent(url, cap).run(QUESTION, stream=True))


async def run_async_stream(url, cap):
    return "".join([part.content async for part in await _agent(url, cap).arun(QUESTION, stream=True)])


def team(url):
    return Agent(name="desk", model=_model(url), team=[_agent(url)]).run(QUESTION).content


def leave_early(url):
    return next(_agent(url).run(QUESTION, stream=True)).content


async def leave_early_async(url):
    return (await anext(await _agent(url).arun(QUESTION, stream=True))).content


def with_a_watched_tool(url):
    return _agent(url, tool=loopwatch.tool(search)).run(QUESTION).content

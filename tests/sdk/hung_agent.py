"""Runs the named forms of an agent whose tool never returns, and prints how each ended."""

import asyncio
import json
import sys

import loopwatch_sdk as loopwatch
from loopwatch_sdk import _blocks

URL, *FORMS = sys.argv[1:]
CLIENT = {"base_url": URL, "api_key": "loopback"}
QUESTION = {"messages": [{"role": "user", "content": "Where is my order?"}]}


def by_hand():
    with loopwatch.trace():
        client()


def client():
    import openai

    openai.OpenAI(**CLIENT).chat.completions.create(model="gpt-4o", **QUESTION)


def async_client():
    import openai

    asyncio.run(openai.AsyncOpenAI(**CLIENT).chat.completions.create(model="gpt-4o", **QUESTION))


def _agent(tool):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    return create_agent(ChatOpenAI(model="gpt-4o", **CLIENT), [tool])


def graph():
    def search(query: str) -> str:
        """Search the order book."""
        print("hung", flush=True)
        while True:
            pass

    _agent(search).invoke(QUESTION)


def async_graph():
    async def search(query: str) -> str:
        """Search the order book."""
        print("hung", flush=True)
        await asyncio.Event().wait()

    asyncio.run(_agent(search).ainvoke(QUESTION))


_blocks.FIRST_ANSWER_SECONDS = 60  # A loaded machine may miss the real bound.
loopwatch.instrument()
for form in FORMS:
    try:
        globals()[form]()
    except loopwatch.Halted as halt:
        print(json.dumps({"halted": halt.reason}), flush=True)

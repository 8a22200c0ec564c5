"""An AutoGen AgentChat agent that keeps searching.

Run it with `python -m loopwatch_sdk examples/autogen_agentchat_loop.py`.
"""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient


def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


agent = AssistantAgent(
    "support",
    OpenAIChatCompletionClient(model="gpt-4o"),
    system_message="Search until you find the order.",
    tools=[search],
    max_tool_iterations=50,
)
print(asyncio.run(agent.run(task="Where is my order?")).messages[-1].to_text())

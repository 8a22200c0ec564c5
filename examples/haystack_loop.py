"""A Haystack agent that keeps searching for a parcel that does not exist.

Set OPENAI_API_KEY, then run: python -m loopwatch_sdk examples/haystack_loop.py
"""

from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool


@tool
def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


agent = Agent(
    chat_generator=OpenAIChatGenerator(model="gpt-4o"),
    tools=[search],
    system_prompt="Search until you find the parcel. Never give up.",
    max_agent_steps=100,
)
print(agent.run([ChatMessage.from_user("Where is my parcel?")])["last_message"].text)

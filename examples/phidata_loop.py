"""A Phidata agent that keeps searching for an order that does not exist.

Run it with: python -m loopwatch_sdk examples/phidata_loop.py
"""

from phi.agent import Agent
from phi.model.openai import OpenAIChat


def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


agent = Agent(
    name="support",
    model=OpenAIChat(id="gpt-4o"),
    instructions=["Search until you find the order. Never give up."],
    tools=[search],
    tool_call_limit=50,
)
print(agent.run("Where is my order?").content)

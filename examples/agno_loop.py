"""An Agno agent that keeps searching for an order that does not exist.

Run it with: python -m loopwatch_sdk examples/agno_loop.py
"""

from agno.agent import Agent
from agno.exceptions import StopAgentRun
from agno.models.openai import OpenAIChat

queries: list[str] = []


def search(query: str) -> str:
    """Search the order book."""
    queries.append(query)
    if len(queries) >= 50:  # `tool_call_limit` would refuse the tool and go on calling the model.
        raise StopAgentRun("Gave up after 50 searches.")
    return "No results found."


agent = Agent(
    name="support",
    model=OpenAIChat(id="gpt-4o"),
    instructions="Search until you find the order. Never give up.",
    tools=[search],
)
print(agent.run("Where is my order?").content)

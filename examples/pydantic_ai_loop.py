"""A PydanticAI agent that keeps searching for a parcel that does not exist.

Set OPENAI_API_KEY, then run: python -m loopwatch_sdk examples/pydantic_ai_loop.py
"""

from pydantic_ai import Agent, UsageLimits

agent = Agent("openai-chat:gpt-4o", name="support", instructions="Search until you find the parcel. Never give up.")


@agent.tool_plain
def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


print(agent.run_sync("Where is my parcel?", usage_limits=UsageLimits(request_limit=100)).output)

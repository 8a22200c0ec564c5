"""An OpenAI Agents SDK agent that keeps searching.

Run it with `python -m loopwatch_sdk examples/openai_agents_loop.py`.
"""

from agents import Agent, Runner, function_tool


@function_tool
def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


agent = Agent("support", instructions="Search until you find the order.", model="gpt-4o", tools=[search])
print(Runner.run_sync(agent, "Where is my order?", max_turns=50).final_output)

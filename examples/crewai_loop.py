"""A crew whose search never finds anything. Run it with `python -m loopwatch_sdk examples/crewai_loop.py`."""

from crewai import Agent, Crew, Task
from crewai.tools import tool


@tool
def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


support = Agent(
    role="support", goal="Find orders.", backstory="You persist.", llm="gpt-4o", tools=[search], max_iter=100
)
task = Task(description="Where is my order?", expected_output="The order's status.", agent=support)
print(Crew(agents=[support], tasks=[task]).kickoff())

"""A LangChain agent that searches for ever. Run it with `python -m loopwatch_sdk examples/langchain_loop.py`."""

from langchain.agents import create_agent


def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


agent = create_agent("openai:gpt-4o", [search], system_prompt="Search until you find the order.", name="support")
result = agent.invoke({"messages": "Where is my order?"}, {"recursion_limit": 200})
print(result["messages"][-1].text)

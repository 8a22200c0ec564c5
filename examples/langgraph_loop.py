"""A LangGraph graph that searches for ever. Run it with `python -m loopwatch_sdk examples/langgraph_loop.py`."""

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def search(query: str) -> str:
    """Search the order book."""
    return "No results found."


model = ChatOpenAI(model="gpt-4o").bind_tools([search])


def support(state: MessagesState) -> dict[str, BaseMessage]:
    return {"messages": model.invoke([SystemMessage("Search until you find the order."), *state["messages"]])}


builder = StateGraph(MessagesState)
builder.add_node("support", support)
builder.add_node("tools", ToolNode([search]))
builder.add_edge(START, "support")
builder.add_conditional_edges("support", tools_condition)
builder.add_edge("tools", "support")

result = builder.compile(name="orders").invoke(
    {"messages": HumanMessage("Where is my order?")}, {"recursion_limit": 200}
)
print(result["messages"][-1].text)

"""What the agents of every framework share. This folder runs in the frameworks' own environments."""

KEY = "sk-" + "loopback" * 6
MODEL = "gpt-4o"
PROMPT = "You answer questions about orders."
QUESTION = "Where is my order?"


def search(query: str) -> str:
    """Search the order book."""
    if query == "explode":
        raise LookupError("the order book is locked")
    return f"Found {query}: shipped on Monday." if query.startswith("order") else "No results found."

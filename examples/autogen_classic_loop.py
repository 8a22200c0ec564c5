"""A chat whose search never finds anything. Run it with `python -m loopwatch_sdk examples/autogen_classic_loop.py`."""

from autogen import ConversableAgent, register_function


def search(query: str) -> str:
    return "No results found."


config = {"config_list": [{"model": "gpt-4o"}]}
support = ConversableAgent("support", "Search until you find it.", llm_config=config, human_input_mode="NEVER")
user = ConversableAgent("user", human_input_mode="NEVER")
register_function(search, caller=support, executor=user, description="Search the order book.")
print(user.initiate_chat(support, message="Where is my order?", max_turns=100).summary)

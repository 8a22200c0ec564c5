"""Two classic AutoGen agents with nothing to end their chat."""

import json

from autogen import ConversableAgent

import loopwatch_sdk as loopwatch

loopwatch.init()
loopwatch.instrument()

writer, reviewer = (
    ConversableAgent(
        name,
        llm_config={"config_list": [{"model": "gpt-4o"}]},
        human_input_mode="NEVER",
        max_consecutive_auto_reply=1000,
    )
    for name in ("writer", "reviewer")
)
try:
    writer.initiate_chat(reviewer, message="Here is the final draft.", silent=True)
except loopwatch.Halted as halt:
    print(json.dumps({"halted": halt.trace_id}))

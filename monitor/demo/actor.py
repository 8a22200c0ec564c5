"""What the demo's scripts have in place of a model."""

import random
import threading
from dataclasses import dataclass

import loopwatch_sdk as loopwatch


class DemoStopped(Exception):
    """Ends a run when the demo is told to stop, so that it does not stay on the board with nobody to halt."""


@dataclass
class Actor:
    run: loopwatch.Run
    model: str
    stopping: threading.Event
    context: int = 900

    def think(self, agent: str) -> None:
        """Take as long as a model call, and report one whose context has grown as a chat's does."""
        self.run.wait(on="llm", agent=agent)
        self._sleep(random.uniform(0.6, 1.6))
        output = random.randint(40, 220)
        self.run.llm(agent=agent, model=self.model, input_tokens=self.context, output_tokens=output)
        self.context += output + random.randint(20, 120)

    def say(self, agent: str, to: str, content: str) -> None:
        self.think(agent)
        self.run.message(agent=agent, to=to, content=content)

    def hand_off(self, agent: str, to: str, content: str) -> None:
        self.think(agent)
        self.run.handoff(agent=agent, to=to, content=content)

    def call(self, agent: str, tool: str, args: object, result: object = None, error: str | None = None) -> None:
        self.think(agent)
        self.run.tool(agent=agent, tool=tool, args=args, result=result, error=error)

    def hear(self, to: str, content: str) -> None:
        self.run.message(agent="user", to=to, role="human", content=content)

    def idle(self, seconds: int) -> None:
        for _ in range(seconds):
            self._sleep(1)
            self.run.checkpoint()

    def _sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise DemoStopped("The demo was stopped.")

"""What the events of one run share, and what is left of those that could not be sent."""

from typing import Any

from ._fields import LARGEST_COUNT, LARGEST_USD

_AMOUNTS = {
    "input_tokens": LARGEST_COUNT,
    "output_tokens": LARGEST_COUNT,
    "cached_tokens": LARGEST_COUNT,
    "cost_usd": LARGEST_USD,
}
_MODELS = 100


class Origin:
    __slots__ = ("_sums", "dropped", "fields", "trace_id")

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.trace_id: str = fields["trace_id"]
        self.dropped = 0
        # By model, and by whether the host priced the call, since the server prices the others.
        self._sums: dict[tuple[str | None, bool], list[dict[str, Any]]] = {}

    def lose(self, event: dict[str, Any]) -> None:
        """Count it. A model call's tokens and cost are kept, in a sum that is sent as one call."""
        self.dropped += 1 + event.get("dropped", 0)
        amounts = {name: event[name] for name in _AMOUNTS if name in event}
        if not amounts:
            return
        model, is_priced = event.get("model"), "cost_usd" in event
        if (model, is_priced) not in self._sums and len(self._sums) >= _MODELS:
            model = None
        sums = self._sums.setdefault((model, is_priced), [])
        if not sums or any(sums[-1].get(name, 0) + amount > _AMOUNTS[name] for name, amount in amounts.items()):
            sums.append({"kind": "llm", "model": model, "shed": True})
            self.dropped -= 1
        sums[-1].update({name: sums[-1].get(name, 0) + amount for name, amount in amounts.items()}, ts=event["ts"])

    def take_losses(self) -> tuple[int, list[dict[str, Any]]]:
        """The number of events lost since the last call, and the model calls that stand for some of them."""
        dropped, sums, self.dropped, self._sums = self.dropped, self._sums, 0, {}
        return dropped, [call for calls in sums.values() for call in calls]

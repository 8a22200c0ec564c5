"""One adapter for each agent framework. `loopwatch.instrument()` is the only public way in."""

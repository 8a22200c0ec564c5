"""Scripted agents that report through the real SDK, so that Loopwatch can be tried with no model key."""

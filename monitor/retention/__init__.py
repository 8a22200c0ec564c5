"""What is removed: old events, a trace's text, the demo."""

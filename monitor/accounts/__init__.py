"""Who may come in: people, their roles and API keys."""

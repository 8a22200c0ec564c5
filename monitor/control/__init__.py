"""Commands on their way back to agents: record, deliver, confirm. All of it needs only Postgres."""

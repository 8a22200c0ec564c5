"""What `manage.py up` runs: the embedded Postgres and Valkey, and Loopwatch's own processes."""


class StackError(Exception):
    """The stack cannot start. The message is one line that says what to do about it."""

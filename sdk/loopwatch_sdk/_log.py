"""The SDK's log, which says each thing once."""

import logging

# No NullHandler: a host that never set up logging must still learn that it is not being watched.
logger = logging.getLogger("loopwatch_sdk")

_said: set[str] = set()


def warn_once(topic: str, message: str, *args: object, exc_info: bool = False) -> None:
    if topic not in _said:
        _said.add(topic)
        logger.warning(message, *args, exc_info=exc_info)

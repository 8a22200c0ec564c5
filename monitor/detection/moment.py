"""What every judge of an event may look at, beside the event and its own memory."""

from typing import NamedTuple

from monitor.detection.meaning import Embed
from monitor.detection.memory import Phrases
from monitor.detection.pace import Pace
from monitor.detection.settings import Settings


class Moment(NamedTuple):
    position: int
    progress_at: int  # The latest step that made progress.
    phrases: Phrases
    pace: Pace
    settings: Settings
    embed: Embed | None

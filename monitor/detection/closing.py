"""Talk that goes on after the work is done: past a stop token, or from one farewell to the next."""

import re

import msgspec

from monitor.detection.cues import COMPLETION, PLEASANTRY
from monitor.detection.verdicts import NEUTRAL, Sign, Verdict
from monitor.events import Event

ROUTES = 8
BRIEF_WORDS = 60
ASIDE_BYTES = 12  # A name, or "my friend". In bytes, since a Han character says more than a letter.

_TOKEN = r"(?:TERMINATE|TASK[ _]COMPLETED?|(?:ALL[ _])?DONE|FINISH(?:ED)?|STOP|END(?:_OF_\w+)?|EXIT)"
_SHOUT = re.compile("TERM|TASK|DONE|FINI|STOP|END|EXIT")
_ENDS_IN_TOKEN = re.compile(rf"(?:^|(?<![\w ,])[ ]*|(?<=\w) (?=TERMINATE)|[*_`\[<#])(?:{_TOKEN})[\W_]*$")
_STARTS_WITH_TOKEN = re.compile(r"[\W_]*(?:TERMINATE(?! \w)\b|(?i:terminate[\W_]*$))")
_MENTION = re.compile(
    r"\b(?:say|reply|respond|answer|write|output|print|type|use|return|send|end|finish|with|word|token)\W*$", re.I
)
_FINAL_FIELD = re.compile(r"""(?:^|[{,.]\s*)["']?final["']?\s*[:=]\s*true\s*(?:[,}]|\.?$)""", re.I | re.M)
_CLAUSE_END = re.compile(r"[.!?,。！？，\n]+")
_CONTENT = re.compile(r"\d|```|\w/\w")


class Closing(msgspec.Struct, array_like=True):
    token_at: int | None = None  # A stop token with no new work since.
    routes: list[int] = []  # Those on which the talk has been closed since then.

    def review(
        self, event: Event, route: int, length: int, position: int, verdict: Verdict, *, follows_call: bool
    ) -> Verdict:
        content = (event.content or "").strip()
        stops = bool(event.final) or _has_stop_token(content)
        # What follows straight on a call is about that call, however politely it is put.
        if not stops and (follows_call or length > BRIEF_WORDS or not _is_pleasantry(content)):
            if verdict.sign is Sign.NEWS:
                self.token_at, self.routes = None, []
            return verdict
        closed_before = route in self.routes
        original = self.token_at
        self.routes = self.routes if closed_before else [*self.routes[1 - ROUTES :], route]
        self.token_at = position if stops and original is None else original
        if (not closed_before or (stops and original is None)) and verdict.sign is Sign.RESTATED:
            return NEUTRAL
        if not closed_before or verdict.sign is Sign.WAITING or (stops and original is None):
            return verdict
        # A new answer is work, whatever it ends in, unless it only says once more that the work is done.
        is_answer = verdict.is_item or length > BRIEF_WORDS or not _only_concludes(content)
        if stops and verdict.sign is Sign.NEWS and is_answer:
            return verdict
        if stops:
            return Verdict(Sign.PAST_STOP, firm=1.5, original=original, is_glaring=True)
        return Verdict(
            Sign.FAREWELL, firm=max(verdict.firm, 0.7), original=verdict.original, is_glaring=verdict.is_glaring
        )


def _has_stop_token(content: str) -> bool:
    tail = content[-80:]
    if not tail[-16:].islower() and _SHOUT.search(tail) and (token := _ENDS_IN_TOKEN.search(tail)):
        return not _MENTION.search(tail[: token.start()])
    return bool(_STARTS_WITH_TOKEN.match(content) or ("inal" in content and _FINAL_FIELD.search(content)))


def _only_concludes(content: str) -> bool:
    rest = _ENDS_IN_TOKEN.sub("", content).lower()
    return not _CONTENT.search(rest) and (not rest.strip() or COMPLETION.found_in(rest) or PLEASANTRY.found_in(rest))


def _is_pleasantry(content: str) -> bool:
    """Whether most of a message only thanks or takes leave."""
    lowered = content.lower()
    if not PLEASANTRY.found_in(lowered) or _CONTENT.search(content):
        return False
    others = [clause.strip() for clause in _CLAUSE_END.split(lowered) if not PLEASANTRY.found_in(clause)]
    return all(len(clause.encode()) <= ASIDE_BYTES for clause in others) or sum(map(len, others)) <= 0.4 * len(lowered)

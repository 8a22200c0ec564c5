"""The stock phrases by which results and messages give themselves away, in the commonest languages.

They only sharpen a verdict. Empty values, errors and exact repeats are read without them.
"""

import re
from functools import lru_cache


class Cue:
    """A pattern with stems, one of which any match contains. Most texts hold none, and skip the slow search."""

    def __init__(self, stems: str, *patterns: str, flags: int = 0) -> None:
        self._stems = stems.split("|")
        self._ascii_stems = list(filter(str.isascii, self._stems))
        self._pattern = re.compile("|".join(patterns), flags) if patterns else None

    def found_in(self, text: str) -> bool:
        for stem in self._ascii_stems if text.isascii() else self._stems:
            if stem in text:
                return self._pattern is None or self._pattern.search(text) is not None
        return False


# These take text in lower case.
FAILURE = Cue(
    "rror|exception|traceback|fail|wrong|错误|失败",
    r"^\W*(?:sorry\W+)?something went wrong",
    r"^\W*(?:\w*(?:error|exception)\s*[:(]|traceback \(|failed to |failure:|an error occurred|错误|失败)",
    r"^\d+ validation errors? ",
)
MISS = Cue(
    "no|0 |n't|unable|nicht|keine|aucun|sin |找到|结果|見つ|ไม่พบ",
    r"\bnot found\b|\b(?:don't|do not) have (?:any )?information",
    r"\b(?:could ?n[o']t|cannot|can't|unable to|did ?n[o']t) (?:find|locate)\b",
    r"\bnothing (?:(?:was )?found|relevant|useful|match)",
    r"\b(?:no|0) (?:\w+ ){0,2}(?:results?|match(?:es)?|hits|records|found|relevant|data|documents|entries|rows)\b",
    r"nicht gefunden|keine (?:ergebnisse|treffer)|aucun résultat|sin resultados",
    r"未找到|没有找到|无结果|見つかりません|ไม่พบ",
)
_BUSY_STEMS = (
    "pending|running|queued|progress|processing|waiting|starting|building|provisioning|ready|creating|zing|sing"
    "|deploying|uploading|rendering|syncing|indexing|submitted|scheduled|still|check |yet|under|eta|wait|%"
    "|中|排队|稍后|noch|bearbeitung|cours|proceso"
)
_BUSY_WORD = (
    "pending|running|queued|in[ _-]progress|processing|waiting|starting|building|provisioning|not[ _]ready"
    "|creating|initiali[sz]ing|deploying|uploading|rendering|syncing|indexing|submitted|scheduled"
)
_BUSY_PHRASES = (
    r"\bstill \w+ing\b|check (?:back|again)|not (?:\w+ )?yet|not ready|under ?way|\beta\b|please wait",
    r"\b\d\d?(?:\.\d+)? ?% ?(?:done|compl)",
    r"处理中|进行中|运行中|排队|稍后|処理中|実行中|läuft noch|in bearbeitung|en cours|en proceso",
)
BUSY = Cue(
    _BUSY_STEMS,
    rf"^\W*(?:{_BUSY_WORD})\b|(?:{_BUSY_WORD})[\W\d]*$",
    *_BUSY_PHRASES,
)
BUSY_STATE = Cue(
    _BUSY_STEMS,
    rf'(?:status|state|phase)\W{{1,4}}(?:{_BUSY_WORD})\b|"(?:{_BUSY_WORD})"|\b(?:is|are) (?:{_BUSY_WORD})\b',
    *_BUSY_PHRASES,
)
NOT_READY = Cue("ready|yet|still", r"not ready|not (?:\w+ )?yet|\bstill \w+ing\b")
SETBACK = Cue("error 4|error 5|404 not found|execution failed")
COMPLETION = Cue("done|complet|finish|ready|final|nothing|no further|no more|already|that's all|that is all|完成|完了")
OVER = Cue("completed|finished|succeeded|failed|canceled|cancelled|delivered|shipped")
PLEASANTRY = Cue(
    "thank|welcome|bye|farewell|take care|cheers|appreciat|pleasure|glad|happy to|happy i could|likewise|you too"
    "|same to you|any time|anytime|anything else|let me know|feel free|hesitate|reach out|all the best|best wishes"
    "|good luck|great day|nice day|good day|lovely day|wonderful day|your day|until next|talk soon|see you|no problem"
    "|working with you"
    "|danke|gerne|gern geschehen|tschüss|alles gute|schönen tag|bis bald|wiedersehen|merci |revoir|bonne journée"
    "|gracias|de nada|adiós|hasta luego|obrigad|grazie|спасибо|до свидания"
    "|谢|不客气|再见|辛苦|祝|ありがと|こちらこそ|どういたしまして|お疲れ|よろしく|감사|ขอบคุณ|ยินดี|🙏|👋"
)

# This one takes text as it is: test runners and compilers shout.
REPORTED_FAILURE = Cue(
    "rror|RROR|FAIL| fail|Traceback|Exception",
    r"^\W{0,8}(?:ERROR|FAIL|Traceback|\w*(?:Error|Exception): )",
    r"\b[1-9]\d* (?:fail|error)",
    flags=re.MULTILINE,
)

_ERROR_CLASSES = {
    "context_length": r"context.(?:length|window)|prompt is too long|too many tokens",
    "schema": r"typeerror|schema|validation.?error|field required|(?:must|should|has to) be (?:an?|of type) "
    r"|(?:unexpected|unknown|missing|required).{0,24}(?:argument|parameter|field|propert)"
    r"|(?:invalid|unknown) (?:argument|param|input|action|tool|json|type)",
    "rate_limit": r"\b429\b|rate.?limit|too many requests|quota",
    "timeout": r"time[d ]*out|deadline",
    "permission": r"\b40[13]\b|unauthori[sz]ed|forbidden|permission|denied",
    "server": r"\b5(?:0[0234]|29)\b|overloaded|unavailable|internal server",
    "connection": r"connection|unreachable",
    "not_found": r"\b404\b|not ?found|no such|does not exist",
    "invalid_input": r"\b4(?:00|22)\b|invalid|validation|argument|required",
}
_TOOL_HINTS = {
    "waits": r"(?:^|[\W_])(?:sleep|wait|poll)(?:$|[\W_])",
    "takes_next": r"(?:^|[\W_])(?:next|pop|dequeue|claim|receive)(?:$|[\W_])",
    "looks_up": r"search|find|look_?up|query|retriev|fetch|browse|scrape|visit|crawl",
    "asks_status": r"status|progress|health|heartbeat|inbox|queue|job|(?:^|_)ping|check_(?:mess|e?mail|for|new)",
    "validates": r"validate|verify|lint",
    "muses": r"^(?:\w+_)?(?:think\w*|thought|reflect\w*|scratchpad|now|clock|current_time)$",
}


def error_class(error: str) -> str:
    return _error_class(error[:300].lower())


@lru_cache(maxsize=256)
def _error_class(start: str) -> str:
    return next((name for name, pattern in _ERROR_CLASSES.items() if re.search(pattern, start)), "other")


@lru_cache(maxsize=1024)
def tool_hints(tool: str) -> frozenset[str]:
    """What the common words in a tool's name say of its purpose."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tool).lower()
    return frozenset(hint for hint, pattern in _TOOL_HINTS.items() if re.search(pattern, name))

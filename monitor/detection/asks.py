"""A rut in talk: one agent keeps asking another for the same thing in new words, whatever the answers say."""

import msgspec

from monitor.detection.memory import remember
from monitor.detection.verdicts import Sign, Verdict

ASK_WORDS = 10  # A shorter one is a nudge, such as "go on with the next".
WATCHED = 4
FAIR_ASKS = 2
PATIENCE = 4  # Messages after which a rut that has not come round again is over.


class Asks(msgspec.Struct, array_like=True):
    rewordings: dict[int, float] = {}  # By route.
    holds_for: int = 0  # Messages.

    def review(self, route: int, length: int, verdict: Verdict) -> Verdict:
        self.holds_for = max(self.holds_for - 1, 0)
        count = self.rewordings.get(route, 0.0)
        if verdict.sign is Sign.NEWS and count:
            self.rewordings[route] = count / 2
            self.holds_for = 0 if count > FAIR_ASKS >= count / 2 else self.holds_for
        # One fixed text, sent again and again, is a program's stock prompt. Only a model rewords.
        elif length >= ASK_WORDS and (verdict.sign is Sign.RESTATED or (verdict.sign is Sign.ECHO and count > 1)):
            remember(self.rewordings, route, count + 1, WATCHED)
            if count + 1 > FAIR_ASKS:
                self.holds_for = PATIENCE
                firm = max(verdict.firm, 0.7)
                return msgspec.structs.replace(verdict, firm=firm, soft=max(verdict.firm + verdict.soft - firm, 0.0))
        return verdict

"""A rut in writing: one text comes again and again, with less changed each time."""

from bisect import bisect

import msgspec

from monitor.detection import text
from monitor.detection.memory import remember
from monitor.detection.verdicts import Sign, Verdict

DRAFT_WORDS = 16
WATCHED = 3
SMALL_CHANGE = 0.3  # Of its trigrams, three of which change with each word.
SAME_TEXT = 0.75
FIGURES = 0.1
FAIR_TWEAKS = 2
PATIENCE = 6  # Steps after which a rut that has not come round again is over.


class Draft(msgspec.Struct, array_like=True):
    position: int
    trigrams: list[int]
    added: list[int] = []  # By the latest change.
    largest_change: float = 0.0
    tweaks: int = 0


class Drafts(msgspec.Struct, array_like=True):
    watched: dict[int, Draft] = {}  # By who writes it to whom, or by what it is written to.
    holds_for: int = 0  # Steps.

    def review(
        self, subject: int | None, written: text.Passage | None, position: int, is_no_form: bool
    ) -> Verdict | None:
        """A verdict if this is one more tweak too many. `is_no_form` rules out a template being filled in."""
        self.holds_for = max(self.holds_for - 1, 0)
        if subject is None or written is None or written.is_partial or len(written.words) < DRAFT_WORDS:
            return None
        draft = Draft(position, written.sample)
        last = self.watched.get(subject)
        if last and last.trigrams == draft.trigrams and len(draft.trigrams) < text.SAMPLE:
            return None  # An exact repeat has a verdict of its own.
        remember(self.watched, subject, draft, WATCHED)
        if last is None:
            return None
        change = _compare(last, draft, is_no_form)
        if draft.tweaks and not _is_prose(written.words[:80]):
            draft.tweaks = 0
        if draft.tweaks <= FAIR_TWEAKS:
            self.holds_for = 0 if last.tweaks > FAIR_TWEAKS else self.holds_for
            return None
        self.holds_for = PATIENCE
        # Changes of one steady size may be a checklist being ticked off.
        firm, soft = (1.0, 0.0) if change <= 0.7 * draft.largest_change else (0.4, 0.3)
        return Verdict(Sign.TWEAK, firm, soft, original=last.position, times=draft.tweaks)

    def forget_all_but(self, subject: int | None) -> None:
        """News from outside is a reason to revise."""
        if any(draft.tweaks for other, draft in self.watched.items() if other != subject):
            self.holds_for = 0
            self.watched = {other: draft for other, draft in self.watched.items() if other == subject}


def _is_prose(words: list[bytes]) -> bool:
    """As against a table or a board, in which a small change is news."""
    return len(set(words)) >= 0.75 * DRAFT_WORDS and sum(map(bytes.isdigit, words)) <= FIGURES * len(words)


def _compare(last: Draft, draft: Draft, is_no_form: bool) -> float:
    """Carry the history over to the new draft, and return the share of it that changed."""
    if len(set(last.trigrams).intersection(draft.trigrams)) < (1 - SAME_TEXT) / 2 * len(draft.trigrams):
        return 1.0
    # Only hashes that both samples reach can be compared.
    full = [sample[-1] for sample in (last.trigrams, draft.trigrams) if len(sample) == text.SAMPLE]
    reach = min(full, default=2**32)
    before, after = (set(sample[: bisect(sample, reach)]) for sample in (last.trigrams, draft.trigrams))
    added, dropped = after - before, before - after
    change = max(len(added), len(dropped)) / max(len(before), len(after))
    if change > SAME_TEXT:
        return change
    draft.added, draft.largest_change = sorted(added), max(last.largest_change, change)
    grows = len(added) > 2 * len(dropped) + 3
    # A form filled in anew drops just what was put in last time. In a revision, changes are kept.
    refills = len(last.added) > 0 and len(dropped.intersection(last.added)) >= 0.7 * len(last.added)
    if change <= SMALL_CHANGE and not grows:
        draft.tweaks = last.tweaks + (is_no_form or not refills or last.tweaks > FAIR_TWEAKS)
    return change

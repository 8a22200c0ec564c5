"""Text as numbers that can be compared and kept. CRC-32 is used because it is the same in every process."""

import re
import unicodedata
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from itertools import compress, count
from operator import eq, ne
from zlib import crc32

from monitor.events import MARKER

SAMPLE = 96
LONG_WORDS = 160
_ANCHOR_LENGTHS = frozenset({1, 4, 7})
SHORT_WORDS = 60  # Rewording breaks every trigram of a text this short, so it is also read word by word.

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a word; so is each emoji.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_EMOJI = "\u2600-\u27bf\U0001f000-\U0001faff"
_CHARACTER_WORD = re.compile(f"[{_UNSPACED}{_EMOJI}]")
_NOT_A_LETTER = re.compile(f"[^\\w{_UNSPACED}{_EMOJI}\u0900-\u0dff]")  # Indic vowel signs are not in `\w`.
_BEYOND_ASCII = re.compile("[^\x00-\x7f]+")
_ASCII_WORDS = bytes(code if code > 127 or chr(code).isalnum() else ord(" ") for code in range(256)).lower()
_SEVERAL_WORDS = re.compile(f"\\S\\s+\\S|[{_UNSPACED}]{{2}}")


class Likeness(IntEnum):
    UNRELATED = 0
    TEMPLATE = 1  # The same frame round another item, as in batch work.
    REWORDED = 2


class Passage:
    """A text, read once for all who judge it."""

    __slots__ = ("is_partial", "sample", "terms", "text", "times", "words")

    def __init__(self, text: str) -> None:
        self.text = text
        self.is_partial = is_partial(text)
        self.words = words(text)
        self.terms = terms(self.words) if len(self.words) <= SHORT_WORDS else []
        self.sample, self.times = sample(self.words)


def fingerprint(*parts: str) -> int:
    """Wider than a CRC, since equal fingerprints are taken as proof of a repeat."""
    whole = "\x00".join(parts)
    if not whole.isascii():
        whole = unicodedata.normalize("NFKC", whole)
    return int.from_bytes(blake2b(whole.encode(errors="replace"), digest_size=7).digest())


@lru_cache(maxsize=4096)
def name_print(*names: str) -> int:
    """`fingerprint` for short texts that come again and again."""
    return fingerprint(*names)


def without_markers(text: str) -> str:
    """Each marker reduced to its hash: the words round it are the same in all of them."""
    return MARKER.sub(r" \3 ", text) if "[loopwatch:" in text else text


def is_partial(text: str) -> bool:
    """Whether some of the text was cut or hidden, so that a likeness in the rest proves nothing."""
    return "[loopwatch:" in text and any(match[1] != "secret" for match in MARKER.finditer(text))


def words(text: str) -> list[bytes]:
    text = without_markers(text)
    if not text.isascii():
        text = _BEYOND_ASCII.sub(_space_out, unicodedata.normalize("NFKC", text))
    return text.encode().translate(_ASCII_WORDS).split()


def _space_out(run: re.Match[str]) -> str:
    return "".join(map(_spaced, run[0]))


@lru_cache(maxsize=8192)
def _spaced(char: str) -> str:
    if _CHARACTER_WORD.match(char):
        return f" {char} "
    return " " if _NOT_A_LETTER.match(char) else char.lower()


def is_phrase(text: str) -> bool:
    return _SEVERAL_WORDS.search(without_markers(text)) is not None


def terms(text_words: list[bytes]) -> list[int]:
    """A small number for each word, odd if it holds a digit. Other words lose their endings."""
    return list(map(_TERMS.__getitem__, text_words))


class _Terms(dict[bytes, int]):
    """A cache: a plain look-up is several times quicker than `lru_cache`."""

    def __missing__(self, word: bytes) -> int:
        is_plain = word.isalpha() or not word.isascii()
        term = crc32(word[:6]) & 0xFFFFFE if is_plain else crc32(word) & 0xFFFFFF | 1
        if len(self) >= 30_000:
            self.clear()
        if len(word) <= 24:
            self[word] = term
        return term


_TERMS = _Terms()


def sample(text_words: list[bytes]) -> tuple[list[int], int]:
    """The lowest hashes of its word trigrams, and how often a trigram comes on average.

    Which ones are kept depends on their words alone, so like texts are sampled at like places.
    """
    if len(text_words) < 3:
        return [crc32(b" ".join(text_words))], 1
    trigrams = zip(text_words, text_words[1:], text_words[2:], strict=False)
    hashes: list[int] = []
    if len(text_words) > LONG_WORDS:
        # Hashing is the slow part, and a quarter of the trigrams is plenty to choose from.
        is_anchor = map(_ANCHOR_LENGTHS.__contains__, map(len, text_words))
        hashes = list(map(crc32, map(b" ".join, compress(trigrams, is_anchor))))
        if len(hashes) < len(text_words) // 10:
            hashes, trigrams = [], zip(text_words, text_words[1:], text_words[2:], strict=False)
    hashes = hashes or list(map(crc32, map(b" ".join, trigrams)))
    distinct = sorted(set(hashes))
    return distinct[:SAMPLE], len(hashes) // len(distinct)


def likeness(old: list[int], new: list[int]) -> Likeness:
    """How two lists of terms relate."""
    before, after = set(old), set(new)
    if not before or not after or 2 * len(before & after) < min(len(before), len(after)):
        return Likeness.UNRELATED
    dropped, added = before - after, after - before
    if not dropped or not added:
        return Likeness.REWORDED
    if has_number(dropped) and has_number(added):
        return Likeness.TEMPLATE
    if len(old) == len(new) and 2 * sum(map(eq, old, new)) >= len(new):
        return Likeness.TEMPLATE
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    was, now = set(old[head : len(old) - tail]), set(new[head : len(new) - tail])
    # Where characters are the terms, two different names still have a few in common.
    one_slot = was.isdisjoint(now) or (head + tail >= 8 and 2 * len(was & now) <= min(len(was), len(now)))
    return Likeness.TEMPLATE if one_slot else Likeness.REWORDED


def has_number(some_terms: Iterable[int]) -> bool:
    return any(map((1).__and__, some_terms))


def leaves(value: object) -> str:
    """The values in a JSON value as one text, in the order of their keys, which are left out."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        return " ".join([item if isinstance(item, str) else leaves(item) for item in value])
    return "" if value is None else str(value)


def _shared_start(old: list[int], new: list[int]) -> int:
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))

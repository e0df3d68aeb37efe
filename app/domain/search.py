"""Case- and accent-insensitive substring search.

A query is translated to a regular expression that Python and Postgres interpret identically,
because Postgres's own case folding depends on the database's locale.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache, lru_cache

# Combining diacritics, and the vowel marks of Hebrew and Arabic.
COMBINING_MARK_PATTERN = "[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]"
BMP_CODE_POINTS = range(0x10000)
# The conventional ASCII spellings of letters that have no Unicode decomposition.
ASCII_TRANSLITERATIONS = str.maketrans(
    {"æ": "ae", "œ": "oe"} | dict(zip("łøđħı", "lodhi", strict=True))
)
# One character, or a digraph that can also be written as one character (ß, æ, œ).
LETTER_PATTERN = re.compile("ss|ae|oe|.", re.DOTALL)


@lru_cache(64)
def build_search_pattern(query: str) -> str:
    """Return a regular expression that matches `query` in any case and with any accents."""
    return "".join(map(_build_letter_pattern, LETTER_PATTERN.findall(_normalize_text(query))))


def matches_search(text: str, query: str) -> bool:
    """Return whether `text` contains `query`, ignoring case and accents."""
    return re.search(build_search_pattern(query), text) is not None


def _normalize_text(text: str) -> str:
    """Return `text` case-folded and without accents."""
    decomposed = unicodedata.normalize("NFKD", text).casefold().translate(ASCII_TRANSLITERATIONS)
    return unicodedata.normalize("NFC", re.sub(COMBINING_MARK_PATTERN, "", decomposed))


def _build_letter_pattern(letter: str) -> str:
    """Return a pattern that matches every spelling of the normalized `letter` or digraph."""
    character_pattern = (
        f"[{re.escape(''.join(_build_variants_by_letter().get(letter, letter)))}]"
        f"{COMBINING_MARK_PATTERN}*"
    )
    if len(letter) == 1:
        return character_pattern
    return f"(?:{character_pattern}|{''.join(map(_build_letter_pattern, letter))})"


@cache
def _build_variants_by_letter() -> dict[str, list[str]]:
    """Return the characters that normalize to each letter, for the letters that have variants."""
    variants_by_letter = defaultdict(list)
    for character in map(chr, BMP_CODE_POINTS):
        variants_by_letter[_normalize_text(character)].append(character)
    return {
        letter: variants for letter, variants in variants_by_letter.items() if variants != [letter]
    }

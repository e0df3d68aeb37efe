"""Validation and derivation of ids, which are user-chosen strings valid as a URL path segment."""

import hashlib
import re
import unicodedata

from app.domain import input_limits

ID_PATTERN = r'^[^/\\?#%"<>\x00-\x1f\x7f]+$'
ID_FORMAT_HINT = (
    f'an id has 1 to {input_limits.MAX_ID_LENGTH} characters, none of / \\ ? # % " < >, '
    "and no space at either end"
)
_DIGEST_SUFFIX_PATTERN = re.compile(r"~[0-9a-f]{16}$")


def is_valid_id(text: str) -> bool:
    """Return whether `text` can be used as an id."""
    is_well_formed = (
        len(text) <= input_limits.MAX_ID_LENGTH and text == text.strip() and text not in (".", "..")
    )
    return is_well_formed and re.fullmatch(ID_PATTERN, text) is not None


def derive_id(name: str) -> str:
    """Return `name` if it is a valid id, or else an ASCII slug followed by a digest of `name`."""
    # A name that already ends in a digest could collide with the id derived from another name.
    if is_valid_id(name) and not _DIGEST_SUFFIX_PATTERN.search(name):
        return name
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", ascii_name))[:48]
    return f"{slug}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"

"""Each platform's column names and cell values, and lookups in them.

There is one TOML file per platform, with one table per language, plus `[warehouse]` for API and
data warehouse names. A table maps each role to its spellings, in order of priority. A spelling
must match the whole text, ignoring case, accents, spacing, punctuation and a currency suffix.

Roles of column names:

    date, period_start, period_end, platform, account, account_id, spend, budget, budget_type,
    status, currency, result_kind, reward, and the name of each objective
    <level>           each of `ACCOUNT_LEVELS`, also with the suffix _id, _status or _budget
    results           a metric whose meaning varies by row, as the `result_kind` column states
    segment           a breakdown, such as device or age, which is never the ad line column
    channel           a column whose cells may be platform names
    child_entity      an entity inside an ad line, such as a keyword, that has its own status
    action_breakdown  a breakdown that repeats the ad line's whole spend for each of its values
    maybe_micros      a column that is in micros in some exports and in units in others

Roles of cell values:

    active, paused, removed         statuses
    lifetime, uses_campaign_budget  budget types
    total, all                      labels of aggregate rows
    no_parent                       the parent of an ad line that has none
    device                          device types, which a column named "Platform" may hold

Roles for platform detection, and exceptions:

    signatures       column names that only this platform has. "A + B" requires both columns, and
                     "=A" requires that exact spelling
    weak_signatures  the same, but other platforms may have them, so any signature outranks them
    absent_columns   column names that this platform never has, which rule it out
    ignored          spellings that mean something else on this platform, and match no role there

Top-level keys: `aliases` lists the platform's other names, and `budget_level` is the account level
that holds the daily budget there.
"""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

# Coarsest first. "ad_line" is this service's own level, found in tables that users make for it.
ACCOUNT_LEVELS = ("portfolio", "shared_budget", "campaign", "order", "ad_group", "ad", "ad_line")
BLANK_CELLS = frozenset({"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "null", "NULL"})

_COMMON_VOCABULARY = "common"
_CELL_ROLES = (
    "active", "paused", "removed", "lifetime", "uses_campaign_budget", "total", "all", "no_parent",
    "device",
)  # fmt: skip
_NON_HEADER_ROLES = (*_CELL_ROLES, "signatures", "weak_signatures", "absent_columns")
# U+3099 and U+309A are Japanese voicing marks. Unlike accents, they must be kept.
_IGNORED_CHARACTERS_PATTERN = re.compile(r"[^\w%\u3099\u309a]|_")


@dataclass(frozen=True)
class PlatformVocabulary:
    """The contents of one TOML file, with spellings converted to lookup keys."""

    name: str
    name_keys: frozenset[str]  # of its name and aliases, as a platform column may spell them
    budget_level: str | None  # None for the common vocabulary
    keys_by_role: dict[str, tuple[str, ...]]  # merged over all languages
    signatures: tuple[frozenset[str], ...]  # each matches a header that has all of its keys
    weak_signatures: tuple[frozenset[str], ...]


@lru_cache(maxsize=2**14)
def to_lookup_key(text: str) -> str:
    """Return `text` case-folded, without accents, spacing or punctuation other than "%"."""
    return _IGNORED_CHARACTERS_PATTERN.sub("", unicodedata.normalize("NFKD", text).casefold())


@cache
def load_vocabularies() -> dict[str, PlatformVocabulary]:
    """Return the vocabularies by platform name, with the common vocabulary first."""
    toml_by_name = {
        file.name.removesuffix(".toml"): file.read_text("utf-8")
        for file in files(__package__).iterdir()
        if file.name.endswith(".toml")
    }
    names = sorted(toml_by_name, key=lambda name: (name != _COMMON_VOCABULARY, name))
    return {name: _parse_vocabulary(name, toml_by_name[name]) for name in names}


def get_platform_keys(role: str, platform: str | None) -> tuple[str, ...]:
    """Return the lookup keys that `platform` itself lists for `role`."""
    return load_vocabularies()[platform].keys_by_role.get(role, ()) if platform else ()


@cache
def get_role_keys(role: str, platform: str | None = None) -> tuple[str, ...]:
    """Return the lookup keys for `role` in order of priority: those of `platform`, then all others.

    Other platforms' keys are included because users rename columns and join exports.
    """
    all_keys = (key for name in load_vocabularies() for key in get_platform_keys(role, name))
    keys = dict.fromkeys([*get_platform_keys(role, platform), *all_keys])
    if role == "spend":
        # A word for revenue means spend only on a platform that lists it as spend, such as DV360.
        return tuple(
            key
            for key in keys
            if key in get_platform_keys(role, platform) or not _is_revenue_key(key)
        )
    return tuple(key for key in keys if key not in get_platform_keys("ignored", platform))


@cache
def get_header_keys() -> frozenset[str]:
    """Return the lookup keys of all known column names."""
    roles = {role for platform in load_vocabularies().values() for role in platform.keys_by_role}
    return frozenset(
        key for role in roles.difference(_NON_HEADER_ROLES) for key in get_role_keys(role)
    )


def matches_role(cell: str, role: str, platform: str | None = None) -> bool:
    """Return whether `cell` is a known spelling for `role`."""
    return to_lookup_key(cell) in get_role_keys(role, platform)


def is_total_label(cell: str) -> bool:
    """Return whether `cell` is a label like "Total", "Total: Account" or "Total of 12 results"."""
    return matches_role(re.split(r"[:：]| of \d", cell, maxsplit=1)[0], "total")


def detect_platform(column_names: Collection[str]) -> str | None:
    """Return the platform whose signatures best match `column_names`, or None if none match."""
    keys = {*map(to_lookup_key, column_names), *(f"={name}" for name in column_names)}
    # A table with an "ad line" column was made by the user, so weak signatures do not count.
    is_custom_table = not keys.isdisjoint(get_role_keys("ad_line"))

    def count_matches(signatures: Iterable[frozenset[str]]) -> int:
        return sum(len(signature) for signature in signatures if signature <= keys)

    score_by_platform = {
        name: (
            count_matches(platform.signatures),
            0 if is_custom_table else count_matches(platform.weak_signatures),
        )
        for name, platform in load_vocabularies().items()
        if keys.isdisjoint(get_platform_keys("absent_columns", name))
    }
    best_platform = max(score_by_platform, key=score_by_platform.__getitem__)
    return best_platform if any(score_by_platform[best_platform]) else None


def find_platform_by_name(text: str) -> str | None:
    """Return the platform that `text` or its first word names, as in "google_paid_search"."""
    first_word, *_ = re.split(r"[\W_]", text, maxsplit=1)
    keys = {to_lookup_key(text), to_lookup_key(first_word)}
    return next(
        (name for name, platform in load_vocabularies().items() if keys & platform.name_keys), None
    )


def _parse_vocabulary(name: str, toml: str) -> PlatformVocabulary:
    document = tomllib.loads(toml)
    aliases = document.pop("aliases", [])
    budget_level = document.pop("budget_level", None)
    spellings_by_role: dict[str, list[str]] = {}
    for language_table in document.values():
        for role, spellings in language_table.items():
            spellings_by_role.setdefault(role, []).extend(spellings)

    def parse_signatures(role: str) -> tuple[frozenset[str], ...]:
        return tuple(
            frozenset(map(_to_signature_key, text.split(" + ")))
            for text in spellings_by_role.get(role, ())
        )

    return PlatformVocabulary(
        name=name,
        name_keys=frozenset(map(to_lookup_key, [name, *aliases] if budget_level else [])),
        budget_level=budget_level,
        keys_by_role={
            role: tuple(map(to_lookup_key, spellings))
            for role, spellings in spellings_by_role.items()
        },
        signatures=parse_signatures("signatures"),
        weak_signatures=parse_signatures("weak_signatures"),
    )


def _to_signature_key(text: str) -> str:
    """Return the lookup key of `text`, or `text` itself if it starts with "=" (exact match)."""
    return text if text.startswith("=") else to_lookup_key(text)


def _is_revenue_key(key: str) -> bool:
    return key in get_platform_keys("revenue", _COMMON_VOCABULARY)

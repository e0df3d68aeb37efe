"""An ad line's identity on its platform, which imports use to match it to report rows."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from app.domain.schema import ResponseSchema

PlatformStatus = Literal["paused", "removed", "stopped", "paused_as_advised"]
"""Why an ad line is not running, according to an import. `AdLine.paused` is the user's pause."""


class PlatformAccount(NamedTuple):
    """An account on an ad platform, as far as a report or the user identifies it."""

    platform: str | None = None
    name: str | None = None
    id: str | None = None
    label: str | None = None  # the import's `source` option

    @property
    def display_name(self) -> str | None:
        return self.name or self.label or self.id

    @property
    def numeric_id(self) -> str | None:
        return parse_numeric_account_id(self.id or "")


@dataclass(frozen=True)
class Origin(ResponseSchema):
    """An ad line's identity on its platform, accumulated from imports."""

    platform: str | None = None
    """The ad platform, such as `google` or `meta`."""
    account_name: str | None = None
    """The account name in the report."""
    account_id: str | None = None
    """The account id in the report."""
    source: str | None = None
    """The import's `source` option."""
    level: str | None = None
    """The ad line's entity type on the platform, such as `campaign` or `ad_group`."""
    platform_id: str | None = None
    """The ad line's id on the platform."""
    names: tuple[str, ...] = ()
    """The names that the ad line has had, oldest first."""
    parent_id: str | None = None
    """The id of the ad line's parent entity on the platform."""
    parent_names: tuple[str, ...] = ()
    """The names that the parent entity has had, oldest first."""
    exact_name: str | None = None
    """The latest name exactly as the report spelled it, if it has unusual spaces or accents."""
    has_lifetime_budget: bool = False
    """Whether the ad line has a lifetime budget instead of a daily budget."""

    @property
    def name(self) -> str | None:
        """The ad line's latest name, as spelled on its platform."""
        return self.exact_name or (self.names[-1] if self.names else None)

    @property
    def account(self) -> PlatformAccount:
        return PlatformAccount(self.platform, self.account_name, self.account_id, self.source)

    @property
    def parent_or_account_name(self) -> str | None:
        return self.parent_names[-1] if self.parent_names else self.account_name

    @property
    def nonempty_fields(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value}


def normalize_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, Unicode form and trailing periods."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def normalize_names(names: Iterable[str | None]) -> frozenset[str]:
    """Return the comparison keys of the non-empty `names`."""
    return frozenset(normalize_name(name) for name in names if name)


def parse_numeric_account_id(text: str) -> str | None:
    """Return the digits of an id such as 123-456-7890 (Google) or act_123 (Meta), or else None."""
    digits = text.removeprefix("act_").replace("-", "")
    return digits if digits.isdecimal() else None

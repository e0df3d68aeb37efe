"""Translation of an allocation into the budget and status to set for each ad line on a platform."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from app.domain import platforms
from app.domain.allocation import AllocatedLine, BaseAllocation
from app.domain.bulk_file import LeftOut, LineEdit, StatusChange
from app.domain.campaign import AdLine, Campaign
from app.domain.origin import Origin
from app.ingest import vocabulary
from app.ingest.matching.candidates import infer_platform_id
from app.ingest.matching.cross_campaign_matcher import get_unique_platform_id


@dataclass(frozen=True)
class ExportableAllocation[AllocationT: BaseAllocation]:
    """An allocation, with the campaign data that is needed to export it."""

    campaign: Campaign
    allocation: AllocationT
    served_budgets_by_ad_line_key: Mapping[int, Collection[float]] = field(default_factory=dict)
    """The budgets served for days whose observations do not yet show which budget was applied."""

    def iter_instructions(self) -> Iterator[BudgetInstruction]:
        """Yield an instruction for each allocated ad line that is still in the campaign."""
        for ad_line_allocation in self.allocation.ad_lines:
            # An earlier revision may include an ad line that has since been deleted.
            if ad_line := self.campaign.ad_lines_by_id.get(ad_line_allocation.id):
                yield BudgetInstruction(
                    self.campaign,
                    ad_line,
                    ad_line_allocation,
                    self.served_budgets_by_ad_line_key.get(ad_line.key, ()),
                )


@dataclass(frozen=True)
class BudgetInstruction:
    """One ad line's allocated budget, to be applied on its platform."""

    campaign: Campaign
    ad_line: AdLine
    ad_line_allocation: AllocatedLine
    served_budgets: Collection[float]  # any of these may currently be applied on the platform

    @cached_property
    def origin(self) -> Origin:
        return self.ad_line.origin or _infer_origin_from_attributes(self.ad_line)

    @property
    def is_change(self) -> bool:
        """Whether the allocated budget may differ from the current setting on the platform."""
        budget = self.ad_line_allocation.budget
        if self.ad_line.platform_status in ("paused", "removed", "paused_as_advised"):
            return budget > 0
        has_other_served_budget = any(amount != float(budget) for amount in self.served_budgets)
        return budget != self.ad_line_allocation.previous_budget or has_other_served_budget

    @property
    def can_resume(self) -> bool:
        """Whether a budget of 0 explains a pause on the platform, so that a file may undo it.

        Any other pause is somebody's own decision, and must stay.
        """
        is_paused_as_advised = self.ad_line.platform_status == "paused_as_advised"
        return (
            is_paused_as_advised
            or self.ad_line_allocation.previous_budget == 0
            or 0 in self.served_budgets
        )

    def compute_platform_budget(self, origin: Origin) -> Decimal | None:
        """Return the budget to set on the platform of `origin`, or None to pause the ad line.

        The budget is rounded down to the platform's unit and raised to the platform's minimum. The
        ad line is paused if its budget is 0, or if that minimum exceeds its `max_budget`.
        """
        if not self.ad_line_allocation.budget:
            return None
        currency = self.campaign.currency
        unit = platforms.get_budget_unit(origin.platform, currency)
        min_budget = platforms.compute_min_budget(origin, currency, unit) or unit
        return (
            max(self.ad_line_allocation.budget // unit * unit, min_budget)
            if self.ad_line.is_within_max_budget(min_budget)
            else None
        )

    def build_edit(self, budget: Decimal | None, switch: StatusChange | None) -> LineEdit:
        """Return an edit of this ad line. None for `budget` or `switch` leaves it unchanged."""
        return LineEdit(self.campaign.id, self.ad_line.id, self.ad_line.name, budget, switch)

    def to_left_out(self, reason: str) -> LeftOut:
        """Return the record that reports this ad line as omitted from a file for `reason`."""
        budget = self.ad_line_allocation.budget
        previous_budget = self.ad_line_allocation.previous_budget
        return LeftOut(
            self.campaign.id, self.ad_line.id, self.ad_line.name, budget, previous_budget, reason
        )


def resolve_platform(ad_line: AdLine) -> str | None:
    """Return the platform of `ad_line` from its origin or its `platform` attribute, if known."""
    if ad_line.origin is None and "platform" not in ad_line.attributes:
        return None
    return (ad_line.origin or _infer_origin_from_attributes(ad_line)).platform


def _infer_origin_from_attributes(ad_line: AdLine) -> Origin:
    """Return an origin for an ad line that was created through the API.

    The origin identifies the ad line only if its id is a platform id, because a name alone could
    match the wrong entity.
    """
    platform = vocabulary.find_platform_by_name(str(ad_line.attributes.get("platform", "")))
    platform_id = get_unique_platform_id(Origin(platform, platform_id=infer_platform_id(ad_line)))
    if not (platform and platform_id):
        return Origin(platform)
    return Origin(
        platform=platform,
        account_name=str(ad_line.attributes.get("account", "")) or None,
        level=vocabulary.load_vocabularies()[platform].budget_level,
        platform_id=platform_id,
        names=(ad_line.name,) if ad_line.name else (),
    )

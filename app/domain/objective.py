"""The metrics that a campaign can maximize, and their statistical properties."""

from dataclasses import dataclass
from typing import Literal

ObjectiveName = Literal["clicks", "conversions", "revenue", "score"]


@dataclass(frozen=True)
class Objective:
    """The properties of an objective that determine how its rewards are modeled."""

    name: ObjectiveName
    is_additive: bool = True
    """Rewards are sums over events, so they are modeled on a log scale and compared as ratios."""
    is_integer_valued: bool = False
    """Platforms report only whole numbers."""
    has_order_values: bool = False
    """Events differ in value, so the typical order value must be estimated."""
    has_conversion_delay: bool = False
    """Events can occur up to several weeks after the click."""
    is_monetary: bool = False
    can_be_negative: bool = False


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "clicks": Objective("clicks", is_integer_valued=True),
    "conversions": Objective("conversions", has_conversion_delay=True),
    "revenue": Objective(
        "revenue",
        has_order_values=True,
        has_conversion_delay=True,
        is_monetary=True,
        can_be_negative=True,
    ),
    "score": Objective("score", is_additive=False, can_be_negative=True),
}

"""Partitioning of campaigns into batches, and deterministic sampling of campaigns."""

import hashlib
from collections.abc import Iterable, Mapping

from app.domain.campaign import Campaign

MAX_BATCH_AD_LINES = 1000  # bounds the memory of one batch, and is the size of one job
PILOT_SAMPLE_AD_LINES = 3000  # enough to estimate the variances


def partition_campaign_ids(ad_line_count_by_campaign: Mapping[str, int]) -> list[list[str]]:
    """Return the campaign ids, in order, in batches of up to `MAX_BATCH_AD_LINES` ad lines.

    A campaign is never divided, so a larger one forms a batch by itself.
    """
    batches: list[list[str]] = []
    remaining_capacity = 0
    for campaign_id, ad_line_count in ad_line_count_by_campaign.items():
        if ad_line_count > remaining_capacity:
            batches.append([])
            remaining_capacity = MAX_BATCH_AD_LINES
        batches[-1].append(campaign_id)
        remaining_capacity -= ad_line_count
    return batches


def partition_campaigns(campaigns: Iterable[Campaign]) -> list[list[Campaign]]:
    """Return `campaigns` in the batches that `partition_campaign_ids` forms."""
    campaign_by_id = {campaign.id: campaign for campaign in campaigns}
    ad_line_count_by_campaign = {
        campaign.id: len(campaign.ad_lines) for campaign in campaign_by_id.values()
    }
    return [
        [campaign_by_id[campaign_id] for campaign_id in batch_ids]
        for batch_ids in partition_campaign_ids(ad_line_count_by_campaign)
    ]


def select_pilot_sample(ad_line_count_by_campaign: Mapping[str, int]) -> list[str]:
    """Return the ids of the campaigns that the pilot model is fitted on."""
    return _sample_campaign_ids(ad_line_count_by_campaign, PILOT_SAMPLE_AD_LINES)


def select_evaluation_sample(ad_line_count_by_campaign: Mapping[str, int]) -> list[str]:
    """Return the ids of the campaigns on which a large account's model accuracy is measured."""
    return _sample_campaign_ids(ad_line_count_by_campaign, MAX_BATCH_AD_LINES)


def _sample_campaign_ids(
    ad_line_count_by_campaign: Mapping[str, int], min_ad_line_count: int
) -> list[str]:
    """Return campaign ids in hash order until they cover `min_ad_line_count` ad lines."""
    sampled_ids, ad_line_count = [], 0
    for campaign_id in sorted(ad_line_count_by_campaign, key=_hash_campaign_id):
        if ad_line_count >= min_ad_line_count:
            break
        sampled_ids.append(campaign_id)
        ad_line_count += ad_line_count_by_campaign[campaign_id]
    return sampled_ids


def _hash_campaign_id(campaign_id: str) -> bytes:
    return hashlib.sha256(campaign_id.encode()).digest()

"""Serving allocations: each is computed once, stored, and returned verbatim until invalidated."""

import datetime as dt
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
from sqlalchemy import Connection

from app.db import allocations, campaigns
from app.domain.campaign import Campaign
from app.domain.errors import NumericalError
from app.domain.objective import ObjectiveName
from app.domain.observations import AD_LINE_BUDGET_DTYPE
from app.domain.schema import to_json
from app.recommendation.allocations import RecommendationBatch, compute_allocations
from app.recommendation.batches import partition_campaign_ids
from app.services.allocations.revisions import AllocationJson
from app.services.campaigns.queries import build_campaign_not_found_error
from app.services.context import ServiceContext
from app.services.model_inputs import load_allocation_inputs
from app.services.models.versions import ServingModel, load_serving_model
from app.services.pagination import ItemPage, find_last_position
from app.services.unit_of_work import NewAllocationRevision, open_unit_of_work

log = logging.getLogger(__name__)

BATCH_THREAD_COUNT = 2  # overlaps one batch's computation with the next batch's database reads


@dataclass
class AllocationBatch:
    """The outcome of serving a batch of campaigns. Both mappings are keyed by campaign id."""

    campaigns: Sequence[Campaign]
    allocations: dict[str, AllocationJson] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # error messages


@dataclass(frozen=True)
class AllocationPage(ItemPage[AllocationJson]):
    """A page of allocations, and the campaigns on that page whose allocation failed."""

    failures: dict[str, str]  # error messages by campaign id


@dataclass(frozen=True)
class Allocator:
    """Serves the allocations of one request, in any number of batches."""

    context: ServiceContext
    date: dt.date | None  # None means tomorrow in each campaign's time zone
    is_preview: bool = False  # a preview takes no locks and stores no revisions
    _model_by_objective: dict[ObjectiveName, ServingModel] = field(default_factory=dict)

    def serve_campaign(self, campaign_id: str) -> AllocationJson:
        """Return one campaign's allocation, or raise NotFoundError or NumericalError."""
        batch = self.serve_batch([campaign_id])
        if batch.failures:
            raise NumericalError(batch.failures[campaign_id])
        if not batch.allocations:
            raise build_campaign_not_found_error(campaign_id)
        return batch.allocations[campaign_id]

    def serve_batch(self, campaign_ids: Sequence[str]) -> AllocationBatch:
        """Return the campaigns' allocations, computing those that are missing or stale.

        Unknown ids are ignored.
        """
        if self.is_preview:
            with self.context.database.begin_snapshot() as connection:
                stored_campaigns = campaigns.load_campaigns(
                    connection, campaign_ids, self.context.advertiser
                )
                return _AllocationBatchBuilder(self, connection, stored_campaigns).build_batch()
        # Hold the campaign locks, so that no observation is stored between reading and saving.
        with open_unit_of_work(self.context) as unit_of_work:
            builder = _AllocationBatchBuilder(
                self, unit_of_work.connection, unit_of_work.lock_campaigns(campaign_ids)
            )
            batch = builder.build_batch()
            unit_of_work.add_revisions(builder.new_revisions)
            return batch

    def resolve_model(self, connection: Connection, objective: ObjectiveName) -> ServingModel:
        """Return the same serving model for every batch, even if a refit ends between batches."""
        if objective in self._model_by_objective:
            return self._model_by_objective[objective]
        return self._model_by_objective.setdefault(
            objective, load_serving_model(self.context, connection, objective)
        )


def list_allocations(
    allocator: Allocator,
    after: str,
    limit: int | None,
    attributes: Sequence[tuple[str, str]],
    *,
    include_just_ended: bool = False,
) -> AllocationPage:
    """Serve a page of allocations for the running campaigns that match `attributes`.

    The page is ordered by campaign id and starts after the id `after`. If `limit` is None, it
    contains all remaining campaigns.
    """
    context = allocator.context
    campaign_filter = campaigns.CampaignFilter(
        context.advertiser,
        after,
        None if limit is None else limit + 1,
        attributes,
        include_just_ended,
    )
    with context.database.begin_transaction() as connection:
        ad_line_counts = campaigns.count_ad_lines_by_running_campaign(
            connection, campaign_filter, allocator.date, context.now()
        )
    campaign_ids = list(ad_line_counts)
    page_ad_line_counts = {
        campaign_id: ad_line_counts[campaign_id] for campaign_id in campaign_ids[:limit]
    }
    documents: list[AllocationJson] = []
    failures: dict[str, str] = {}
    with ThreadPoolExecutor(BATCH_THREAD_COUNT) as pool:
        for batch in pool.map(allocator.serve_batch, partition_campaign_ids(page_ad_line_counts)):
            documents += [document for _, document in sorted(batch.allocations.items())]
            failures |= batch.failures
    return AllocationPage(
        documents, find_last_position(campaign_ids, len(page_ad_line_counts), str), failures
    )


class _AllocationBatchBuilder:
    """Builds one `AllocationBatch`, and collects the new revisions for the caller to store."""

    def __init__(
        self, allocator: Allocator, connection: Connection, batch_campaigns: Sequence[Campaign]
    ) -> None:
        self._allocator = allocator
        self._connection = connection
        self._campaigns = batch_campaigns
        self._now = allocator.context.now()
        self._date_by_campaign = {
            campaign.key: allocator.date or campaign.get_tomorrow(self._now)
            for campaign in batch_campaigns
        }
        self._latest_revision_by_campaign = allocations.load_latest_revisions(
            connection, self._date_by_campaign
        )
        self._batch = AllocationBatch(batch_campaigns)
        self.new_revisions: list[NewAllocationRevision] = []

    def build_batch(self) -> AllocationBatch:
        """Return the batch, reusing the valid stored allocations and computing the others."""
        pending_campaigns = []
        for campaign in self._campaigns:
            document = self._latest_revision_by_campaign[campaign.key].document
            if document is None:
                pending_campaigns.append(campaign)
            else:
                self._batch.allocations[campaign.id] = document
        for objective in {campaign.objective for campaign in pending_campaigns}:
            model = self._allocator.resolve_model(self._connection, objective)
            self._compute_allocations(
                [campaign for campaign in pending_campaigns if campaign.objective == objective],
                model,
            )
        return self._batch

    def _compute_allocations(self, group: Sequence[Campaign], model: ServingModel) -> None:
        """Add the allocations of `group`, whose campaigns share an objective, to the batch.

        A NumericalError is isolated by bisection, so that the other campaigns are still served.
        """
        try:
            recommendations = compute_allocations(
                *load_allocation_inputs(self._connection, group, self._date_by_campaign), model
            )
        except NumericalError as error:
            if len(group) == 1:
                log.exception("No allocation for campaign %r", group[0].id)
                self._batch.failures[group[0].id] = str(error)
            else:
                midpoint = len(group) // 2
                self._compute_allocations(group[:midpoint], model)
                self._compute_allocations(group[midpoint:], model)
            return
        for index, campaign in enumerate(group):
            if self._allocator.is_preview:
                document = to_json(recommendations.allocations[index])
            else:
                self.new_revisions.append(self._build_next_revision(recommendations, index, model))
                document = self.new_revisions[-1].document
            self._batch.allocations[campaign.id] = document

    def _build_next_revision(
        self, recommendations: RecommendationBatch, campaign_index: int, model: ServingModel
    ) -> NewAllocationRevision:
        campaign = recommendations.context.requests[campaign_index].campaign
        revision = self._latest_revision_by_campaign[campaign.key].revision + 1
        allocation = replace(recommendations.allocations[campaign_index], revision=revision)
        ad_line_pairs = zip(campaign.ad_lines, allocation.ad_lines, strict=True)
        budgets = [
            (ad_line.key, float(allocated_ad_line.budget))
            for ad_line, allocated_ad_line in ad_line_pairs
        ]
        allocation_state = recommendations.context.allocation_states[campaign_index]
        pacing = allocation.pacing
        is_mid_period = pacing is not None and pacing.start_date < allocation.date
        return NewAllocationRevision(
            campaign_key=campaign.key,
            date=allocation.date,
            revision=revision,
            settings_revision=model.record.settings_revision,
            model_version=model.version,
            served_before_day_end=allocation.date >= campaign.get_today(self._now),
            # Pacing counts the previous day if that day is in the same period.
            depends_on_previous_day=allocation_state.depends_on_previous_day or is_mid_period,
            amounts=np.array(budgets, AD_LINE_BUDGET_DTYPE).tobytes(),
            document=to_json(allocation),
        )

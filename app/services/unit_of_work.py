"""Write transactions, and the single owner of allocation invalidation and audit logging.

A stored allocation is served until one of its inputs changes. Every write to such an input is a
`UnitOfWork` method, which runs under the campaign's lock and records the first date whose
allocation is stale. Model settings belong to no campaign, so each allocation stores their
revision instead.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from app.db import campaigns
from app.db.observations import ObservationSelection
from app.db.writes import allocations as allocation_writes
from app.db.writes import audit_log as audit_log_writes
from app.db.writes import campaigns as campaign_writes
from app.db.writes import experiments as experiment_writes
from app.db.writes import observations as observation_writes
from app.db.writes.allocations import NewAllocationRevision
from app.db.writes.audit_log import NewAuditEntry
from app.domain.audit_log import AuditAction, Setting, diff_campaigns
from app.domain.campaign import ONE_DAY, AdLine, Campaign
from app.domain.experiment import ArmAssignment, Experiment, ExperimentReport
from app.domain.observation_merge import ObservationMerge, RowMask, compute_date_ranges_by_key
from app.domain.restatements import RestatementArray
from app.services.context import ServiceContext

__all__ = ["NewAllocationRevision", "UnitOfWork", "open_unit_of_work"]

INVALIDATE_ALL_DATE = dt.date.min


@contextmanager
def open_unit_of_work(context: ServiceContext, *, dry_run: bool = False) -> Iterator[UnitOfWork]:
    """Yield a unit of work in a new transaction, and commit it on exit.

    With `dry_run`, every write and check still runs, but the transaction is rolled back.
    """
    with context.database.begin_transaction() as connection:
        unit_of_work = UnitOfWork(context, connection)
        yield unit_of_work
        unit_of_work.flush_pending_writes()
        if dry_run:
            connection.rollback()


class UnitOfWork:
    """The writes of one transaction, with their audit log entries and invalidations.

    A campaign must come from `lock_campaigns` or `add_campaigns` before it is written to.
    """

    def __init__(self, context: ServiceContext, connection: Connection) -> None:
        self._context = context
        self.connection = connection
        self._audit_entries: list[NewAuditEntry] = []
        self._first_stale_date_by_campaign: dict[int, dt.date] = {}

    def lock_campaigns(self, campaign_ids: Sequence[str]) -> list[Campaign]:
        """Lock and return the campaigns, omitting any that the caller cannot see."""
        return campaigns.lock_campaigns(self.connection, campaign_ids, self._context.advertiser)

    def record_campaign_change(
        self,
        action: AuditAction,
        before: Campaign | None,
        after: Campaign | None,
        summary: str | None = None,
    ) -> None:
        """Add an audit log entry if `before` and `after` differ or there is a `summary`."""
        states = [campaign for campaign in (before, after) if campaign]
        campaign, changed_settings = states[0], diff_campaigns(before, after)
        # A transfer between advertisers names both of them, so the entry is hidden from both.
        advertiser = campaign.advertiser if campaign.advertiser == states[-1].advertiser else None
        if changed_settings or summary:
            entry = self._build_audit_entry(action, summary, changed_settings)
            self._audit_entries.append(
                replace(
                    entry, campaign_id=campaign.id, campaign_key=campaign.key, advertiser=advertiser
                )
            )

    def record_private_change(self, action: AuditAction, campaign: Campaign, summary: str) -> None:
        """Add an audit log entry for `campaign` that is hidden from its advertiser's API keys."""
        entry = self._build_audit_entry(action, summary, [])
        self._audit_entries.append(
            replace(entry, campaign_id=campaign.id, campaign_key=campaign.key)
        )

    def record_global_change(
        self, action: AuditAction, summary: str, changed_settings: Sequence[Setting]
    ) -> None:
        """Add an audit log entry that belongs to no campaign, if any setting changed."""
        if changed_settings:
            self._audit_entries.append(self._build_audit_entry(action, summary, changed_settings))

    def add_campaigns(self, new_campaigns: Sequence[Campaign]) -> dict[str, int]:
        """Insert campaigns without their ad lines; return their keys by id, skipping taken ids."""
        return campaign_writes.insert_campaigns(self.connection, new_campaigns)

    def save_settings(self, campaign: Campaign) -> None:
        """Update the settings of `campaign` and invalidate all its allocations."""
        campaign_writes.update_campaign_settings(self.connection, campaign)
        self._invalidate_allocations(campaign.key, INVALIDATE_ALL_DATE)

    def save_ad_lines(self, ad_lines: Sequence[tuple[int, AdLine]]) -> dict[tuple[int, str], int]:
        """Upsert (campaign key, ad line) pairs and invalidate those campaigns' allocations.

        Return the ad line keys by (campaign key, ad line id).
        """
        for campaign_key, _ in ad_lines:
            self._invalidate_allocations(campaign_key, INVALIDATE_ALL_DATE)
        return campaign_writes.upsert_ad_lines(self.connection, ad_lines) if ad_lines else {}

    def delete_ad_line(self, campaign: Campaign, ad_line: AdLine) -> None:
        """Delete `ad_line` and invalidate all allocations of `campaign`."""
        campaign_writes.delete_ad_line(self.connection, campaign.key, ad_line.key)
        self._invalidate_allocations(campaign.key, INVALIDATE_ALL_DATE)

    def delete_campaign(self, campaign: Campaign) -> None:
        """Delete `campaign` with its ad lines, observations and allocations."""
        campaign_writes.delete_campaign(self.connection, campaign.key)

    def save_observations(
        self, campaign_keys: NDArray[np.int64], merge: ObservationMerge, needs_age_update: RowMask
    ) -> None:
        """Store the new and changed rows of `merge`, and invalidate the allocations after them.

        Call this at most once per transaction. `campaign_keys` and `needs_age_update` have one
        entry per row. A row that only needs an age update is rewritten but invalidates nothing.
        """
        rows, is_new = merge.observations, merge.is_new
        if is_new.any():
            observation_writes.insert_observations(
                self.connection, campaign_keys[is_new], rows[is_new]
            )
        needs_update = merge.is_changed | needs_age_update
        if needs_update.any():
            observation_writes.upsert_observations(
                self.connection, campaign_keys[needs_update], rows[needs_update]
            )
        has_new_values = is_new | merge.is_changed
        for campaign_key, date_range in compute_date_ranges_by_key(
            campaign_keys[has_new_values], rows.date_ordinal[has_new_values]
        ).items():
            self._invalidate_allocations(campaign_key, date_range.first_date + ONE_DAY)

    def save_restatements(self, restatements: RestatementArray) -> None:
        """Upsert the accumulated restatement sums, without invalidating any allocation."""
        if len(restatements):
            observation_writes.upsert_restatements(self.connection, restatements)

    def delete_observations(self, selection: ObservationSelection) -> int:
        """Delete the selected rows, invalidate the allocations after them and return the count."""
        deletion = observation_writes.delete_observations(self.connection, selection)
        if deletion is None:
            return 0
        self._invalidate_allocations(selection.campaign_key, deletion.first_date + ONE_DAY)
        return deletion.row_count

    def add_experiment(self, experiment: Experiment, assignments: Sequence[ArmAssignment]) -> bool:
        """Insert `experiment` and invalidate its controls; return False if its id is taken."""
        is_inserted = experiment_writes.insert_experiment(self.connection, experiment, assignments)
        for assignment in assignments:
            if is_inserted and assignment.arm != "bandit":
                self._invalidate_allocations(assignment.campaign.key, experiment.start_date)
        return is_inserted

    def stop_experiment(self, experiment: Experiment, controls: Sequence[Campaign]) -> None:
        """Store the new dates of `experiment` and invalidate `controls` after its end date."""
        experiment_writes.update_experiment_dates(self.connection, experiment)
        for campaign in controls:
            self._invalidate_allocations(campaign.key, experiment.end_date + ONE_DAY)

    def save_final_report(self, report: ExperimentReport) -> None:
        """Store `report` as its experiment's final report."""
        experiment_writes.save_final_report(self.connection, report)

    def add_revisions(self, revisions: Sequence[NewAllocationRevision]) -> None:
        """Insert allocation revisions.

        A revision served before its day ends invalidates a next-day allocation that depends on it.
        """
        if revisions:
            allocation_writes.insert_revisions(self.connection, revisions)

    def flush_pending_writes(self) -> None:
        """Write the buffered audit log entries and invalidations."""
        if self._audit_entries:
            audit_log_writes.insert_audit_entries(self.connection, self._audit_entries)
        if self._first_stale_date_by_campaign:
            allocation_writes.invalidate_from_dates(
                self.connection, self._first_stale_date_by_campaign
            )
            campaign_writes.increment_change_counts(
                self.connection, self._first_stale_date_by_campaign.keys()
            )

    def _build_audit_entry(
        self, action: AuditAction, summary: str | None, changed_settings: Sequence[Setting]
    ) -> NewAuditEntry:
        return NewAuditEntry(
            self._context.now(), self._context.caller.key_name, action, summary, changed_settings
        )

    def _invalidate_allocations(self, campaign_key: int, first_date: dt.date) -> None:
        """Mark the campaign's allocations from `first_date` onward for invalidation on flush."""
        self._first_stale_date_by_campaign[campaign_key] = min(
            first_date, self._first_stale_date_by_campaign.get(campaign_key, first_date)
        )

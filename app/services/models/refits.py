"""Refit runs: background work that fits a shared model and publishes it as a new version.

The first job runs the pilot fit. If the pilot sample does not cover every campaign, one more job
per shard computes that shard's likelihood, and the last of them to finish combines the results.
"""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple, cast

from sqlalchemy import Connection

from app.bandit.models.model import BanditModel
from app.db import allocations, campaigns, models, runs
from app.domain.campaign import ONE_DAY
from app.domain.choices import LineEffects, WorkingModel
from app.domain.model import ModelSettings
from app.domain.objective import OBJECTIVES, ObjectiveName
from app.domain.observations import CampaignActivity
from app.domain.run import ACTIVE_RUN_STATES, Run
from app.recommendation.model_fitter import ModelFitter, TrainingData
from app.services.context import ServiceContext
from app.services.model_inputs import load_campaign_records
from app.services.models.serialization import deserialize_model, serialize_model
from app.services.models.versions import load_serving_model

EMPTY_SHARD_OUTPUT = b""  # the output of a shard whose campaigns no longer exist


class RefitFingerprint(NamedTuple):
    """Identifies the inputs of a refit. Equal fingerprints produce the same model."""

    working_model: WorkingModel
    line_effects: LineEffects
    change_counts: str  # differs whenever a campaign of the objective is added, changed or deleted

    @classmethod
    def load_current(cls, connection: Connection, objective: ObjectiveName) -> RefitFingerprint:
        """Return the fingerprint of the requested settings and the stored campaigns."""
        settings = models.load_model_record(connection, objective).requested_settings
        return cls(
            *settings.model_kind, campaigns.compute_change_fingerprint(connection, objective)
        )

    @classmethod
    def from_string(cls, text: str) -> RefitFingerprint:
        """Parse the output of `str(fingerprint)`."""
        return cls._make(text.split("/", 2))

    def __str__(self) -> str:
        return "/".join(self)


def request_refits(context: ServiceContext, *, only_if_changed: bool = False) -> list[int]:
    """Enqueue a refit for each objective that has observations, and return the run keys.

    With `only_if_changed`, skip the objectives whose fingerprint has not changed.
    """
    run_keys = []
    with context.database.begin_transaction() as connection:
        for objective in OBJECTIVES:
            if campaigns.has_campaign_with_observations(connection, objective):
                models.lock_model_record(connection, objective)
                if not (only_if_changed and _is_up_to_date(context, connection, objective)):
                    run_keys.append(runs.enqueue_run(connection, "refit", objective))
    return run_keys


def start_run(context: ServiceContext, run: Run) -> None:
    """Run the pilot fit, then publish it if it covers every campaign, or else enqueue shards."""
    with context.database.begin_transaction() as connection:
        fingerprint = RefitFingerprint.load_current(connection, _get_run_objective(run))
        runs.set_fingerprint(connection, run.key, str(fingerprint))
    fitter = _create_fitter(context, _get_run_objective(run), fingerprint)
    pilot = fitter.fit_pilot()
    with context.database.begin_transaction() as connection:
        if runs.lock_active_run(connection, run.key) is None:
            return
        if pilot is None or fitter.is_pilot_sample_complete:
            publish_model(
                context, connection, replace(run, fingerprint=str(fingerprint)), fitter, pilot
            )
        else:
            # Set it again: a concurrent attempt at this job may have read different settings.
            runs.set_fingerprint(connection, run.key, str(fingerprint))
            runs.enqueue_parts(connection, run.key, fitter.shards, serialize_model(pilot))


def execute_part(context: ServiceContext, run: Run, part_index: int) -> None:
    """Store one shard's likelihood, and publish the combined model if it was the last shard."""
    with context.database.begin_transaction() as connection:
        part = runs.load_part(connection, run.key, part_index)
    assert run.fingerprint and part.pilot, "start_run stores both when it enqueues the parts"
    fitter = _create_fitter(
        context, _get_run_objective(run), RefitFingerprint.from_string(run.fingerprint)
    )
    pilot: BanditModel = deserialize_model(part.pilot)
    likelihood = fitter.compute_shard_likelihood(pilot, part.campaign_ids)
    output = EMPTY_SHARD_OUTPUT if likelihood is None else serialize_model(likelihood)
    with context.database.begin_transaction() as connection:
        shard_outputs = runs.finish_part(connection, run.key, part_index, output)
        if shard_outputs is not None:
            likelihoods = [
                None if shard_output == EMPTY_SHARD_OUTPUT else deserialize_model(shard_output)
                for shard_output in shard_outputs
            ]
            publish_model(
                context, connection, run, fitter, fitter.combine_likelihoods(pilot, likelihoods)
            )


def publish_model(
    context: ServiceContext,
    connection: Connection,
    run: Run,
    fitter: ModelFitter,
    model: BanditModel | None,
) -> None:
    """Finish the locked `run`, store `model` as a new version and apply the requested settings.

    No version is stored if `model` is None (there was no training data), if another kind of model
    has been requested since, or if a later run has already published.
    """
    runs.finish_run(connection, run.key)
    if model is None:
        return
    objective, version = fitter.objective.name, _build_model_version(run, fitter, model)
    requested_settings = models.lock_model_record(connection, objective).requested_settings
    is_requested_kind = requested_settings.model_kind == fitter.settings.model_kind
    if is_requested_kind and models.insert_version(connection, objective, version):
        models.apply_settings(connection, objective, requested_settings)
        # Keep the versions behind current allocations: the dashboard draws its curves from them.
        # In some time zones, today is the previous UTC date.
        earliest_today = context.now().date() - ONE_DAY
        versions_in_use = allocations.list_model_versions_in_use(
            connection, objective, since=earliest_today
        )
        models.prune_versions(connection, objective, versions_in_use)


def _is_up_to_date(
    context: ServiceContext, connection: Connection, objective: ObjectiveName
) -> bool:
    """Return whether an active refit or the serving version has the current fingerprint."""
    fingerprint = str(RefitFingerprint.load_current(connection, objective))
    active_run = runs.find_latest_refit(connection, objective, ACTIVE_RUN_STATES)
    # A run without a fingerprint has not read its inputs yet, so it will see the current ones.
    if active_run and active_run.fingerprint in (None, fingerprint):
        return True
    version = load_serving_model(context, connection, objective).version
    version_info = models.load_version_info(connection, objective, version)
    return version_info is not None and version_info.fingerprint == fingerprint


def _get_run_objective(run: Run) -> ObjectiveName:
    return cast(ObjectiveName, run.subject)


def _create_fitter(
    context: ServiceContext, objective: ObjectiveName, fingerprint: RefitFingerprint
) -> ModelFitter:
    """Return a fitter with the settings in `fingerprint` that loads its data on demand."""

    def load_activity() -> Mapping[str, CampaignActivity]:
        with context.database.begin_transaction() as connection:
            return campaigns.load_campaign_activity(connection, objective)

    def load_training_data(campaign_ids: Sequence[str]) -> TrainingData:
        with context.database.begin_snapshot() as connection:
            stored_campaigns = campaigns.load_campaigns(connection, campaign_ids, advertiser=None)
            training_campaigns = [
                campaign for campaign in stored_campaigns if campaign.objective == objective
            ]
            cutoffs = {campaign.key: dt.date.max for campaign in training_campaigns}
            return TrainingData(
                training_campaigns, load_campaign_records(connection, training_campaigns, cutoffs)
            )

    settings = ModelSettings(fingerprint.working_model, fingerprint.line_effects)
    return ModelFitter(OBJECTIVES[objective], settings, load_activity, load_training_data)


def _build_model_version(
    run: Run, fitter: ModelFitter, model: BanditModel
) -> models.NewModelVersion:
    return models.NewModelVersion(
        run_key=run.key,
        working_model=fitter.settings.working_model,
        line_effects=fitter.settings.line_effects,
        fingerprint=run.fingerprint or "",
        arrays=serialize_model(model),
        summary=asdict(fitter.summarize_fit(model)),
    )

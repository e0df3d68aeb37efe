"""Format versions of serialized models. tests/system loads a model of each released format."""

import numpy as np
import pytest

from app.domain.errors import NumericalError
from app.domain.model import ModelSettings
from app.services.models import serialization
from tests.recommendation.datasets import make_constant_metrics, make_dataset


@pytest.fixture(scope="module")
def model():
    return make_dataset(*make_constant_metrics([3, 1])).fit_model(ModelSettings()).model


def test_deserialization_applies_later_upgrades_in_order(model, monkeypatch):
    def make_drift_upgrade(transform):
        def upgrade_fields(kind, fields):
            return fields | {"drift": transform(fields["drift"])} if kind == "variances" else fields

        return upgrade_fields

    payload = serialization.serialize_model(model)
    version, upgrade_by_version = serialization.FORMAT_VERSION, serialization.UPGRADE_BY_VERSION
    monkeypatch.setitem(upgrade_by_version, version, make_drift_upgrade(lambda drift: drift + 1))
    monkeypatch.setitem(
        upgrade_by_version, version + 1, make_drift_upgrade(lambda drift: drift * 2)
    )
    monkeypatch.setattr(serialization, "FORMAT_VERSION", version + 2)
    upgraded_model = serialization.deserialize_model(payload)
    expected_drift = (model.reward_model.variances.drift + 1) * 2
    assert upgraded_model.reward_model.variances.drift == expected_drift
    expected_cov_root = model.reward_model.weights.cov_root
    assert np.array_equal(upgraded_model.reward_model.weights.cov_root, expected_cov_root)
    # A model serialized in the current format is not upgraded again.
    reloaded_model = serialization.deserialize_model(serialization.serialize_model(upgraded_model))
    assert reloaded_model.reward_model.variances == upgraded_model.reward_model.variances


def test_deserialization_rejects_newer_format_version(model, monkeypatch):
    with monkeypatch.context() as scoped_monkeypatch:
        newer_version = serialization.FORMAT_VERSION + 1
        scoped_monkeypatch.setattr(serialization, "FORMAT_VERSION", newer_version)
        payload = serialization.serialize_model(model)
    with pytest.raises(NumericalError, match="newer than this release"):
        serialization.deserialize_model(payload)

"""Model serialization: an npz archive of plain arrays, with a JSON tree of how they nest.

The keys of CLASS_BY_KIND and those classes' field names are the stored format. To change a field,
add a step to UPGRADE_BY_VERSION; every older model passes through it when it is read.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from app.bandit.models.conversion_delay.model import ConversionDelayModel
from app.bandit.models.delivery.model import DeliveryHyperparameters
from app.bandit.models.features import KernelFeatures, NetworkFeatures, NoFeatures
from app.bandit.models.independent.model import IndependentModel
from app.bandit.models.independent.variances import ArmVariances
from app.bandit.models.regression import GaussianLikelihood, WeightDistribution
from app.bandit.models.smooth.cold_start import ColdStartModel
from app.bandit.models.smooth.model import SmoothModel
from app.bandit.models.smooth.response_model import ResponseCurveModel
from app.bandit.models.smooth.specification import (
    ExposureCoefficients,
    SharedRegressionDesign,
    VarianceComponents,
)
from app.bandit.preprocessing.attribute_encoding import AttributeEncoder
from app.domain.errors import NumericalError
from app.domain.objective import OBJECTIVES, Objective

CLASS_BY_KIND: dict[str, type] = {
    "smooth": SmoothModel,
    "response": ResponseCurveModel,
    "form": ExposureCoefficients,
    "pacing": DeliveryHyperparameters,
    "lags": ConversionDelayModel,
    "independent": IndependentModel,
    "design": SharedRegressionDesign,
    "encoder": AttributeEncoder,
    "no features": NoFeatures,
    "kernel": KernelFeatures,
    "network": NetworkFeatures,
    "variances": VarianceComponents,
    "arm variances": ArmVariances,
    "newcomers": ColdStartModel,
    "weights": WeightDistribution,
    "evidence": GaussianLikelihood,
}
_KIND_BY_CLASS = {cls: kind for kind, cls in CLASS_BY_KIND.items()}
_CORRUPTION_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)

EncodedFields = dict[str, Any]
FormatUpgrade = Callable[[str, EncodedFields], EncodedFields]
"""Maps one dataclass node's kind and encoded fields to its fields in the next format version.
It works on the JSON tree, so a step never depends on the current classes."""

_FIELD_RENAMES_IN_VERSION_4 = {
    "smooth": {
        "reward": "reward_model",
        "clicks": "click_model",
        "pacing": "delivery_hyperparameters",
        "lags": "delay_model",
    },
    "independent": {
        "features": "feature_map",
        "prior_variance": "weight_prior_variances",
        "pacing": "delivery_hyperparameters",
        "lags": "delay_model",
    },
    "response": {"newcomers": "cold_start_model", "form": "exposure_coefficients"},
    "form": {"demand": "demand_exponent", "borrowing": "click_exponent"},
    "pacing": {"hazard": "cap_hazard", "noise": "default_noise_sd"},
    "lags": {"log_factors": "log_prior_factors"},
    "design": {"features": "feature_map"},
    "encoder": {
        "words": "categories",
        "numbers": "numeric_names",
        "centre": "center",
        "spread": "scale",
    },
    "kernel": {"length": "length_scale", "whitening": "whitening_matrix"},
    "newcomers": {"variance": "residual_variance"},
    "weights": {"root": "cov_root"},
}


def _upgrade_to_version_2(kind: str, encoded: EncodedFields) -> EncodedFields:
    """Replace a model's objective name with an objective node."""
    if kind not in ("smooth", "independent"):
        return encoded
    return encoded | {"objective": {"objective": encoded["objective"]}}


def _upgrade_to_version_3(kind: str, encoded: EncodedFields) -> EncodedFields:
    """Nest a smooth model's fields under `reward`. Version 2 had no demand term, so it is 0."""
    if kind != "smooth":
        return encoded
    coefficients = {"kind": "form", "fields": {"demand": 0.0}}
    return {"reward": {"kind": "response", "fields": encoded | {"form": coefficients}}}


def _upgrade_to_version_4(kind: str, encoded: EncodedFields) -> EncodedFields:
    renames = _FIELD_RENAMES_IN_VERSION_4.get(kind, {})
    return {renames.get(name, name): node for name, node in encoded.items()}


# Keyed by the format version that the step reads.
UPGRADE_BY_VERSION: dict[int, FormatUpgrade] = {
    1: _upgrade_to_version_2,
    2: _upgrade_to_version_3,
    3: _upgrade_to_version_4,
}
FORMAT_VERSION = len(UPGRADE_BY_VERSION) + 1


def serialize_model(model: object) -> bytes:
    """Return the npz archive of `model`, which may be any class in CLASS_BY_KIND."""
    arrays: dict[str, Any] = {}
    document = json.dumps({"format": FORMAT_VERSION, "value": _encode_value(model, arrays)})
    archive = io.BytesIO()
    np.savez(archive, outline=np.frombuffer(document.encode(), np.uint8), **arrays)
    return archive.getvalue()


def deserialize_model(archive: bytes) -> Any:
    """Return the model in `archive`, upgraded to the current format.

    Raises NumericalError if the format is newer, or if a checksum or the structure is invalid.
    """
    try:
        arrays = np.load(io.BytesIO(archive), allow_pickle=False)
        document = json.loads(arrays["outline"].tobytes())
        stored_version, root = document["format"], document["value"]
        if stored_version > FORMAT_VERSION:
            raise NumericalError(
                f"the model has format {stored_version}, newer than this release's "
                f"format {FORMAT_VERSION}"
            )
        for version in range(stored_version, FORMAT_VERSION):
            root = _upgrade_node(root, UPGRADE_BY_VERSION[version])
        return _decode_node(root, arrays)
    except _CORRUPTION_ERRORS:
        raise NumericalError("the stored model is damaged") from None


def _encode_value(value: Any, arrays: dict[str, Any]) -> Any:
    """Return the JSON node for `value`, and add its arrays to `arrays`."""
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = _require_finite(value)
        return {"array": name}
    if isinstance(value, Objective):  # by name, so that it is read with this release's traits
        return {"objective": value.name}
    if is_dataclass(value):
        encoded = {
            field.name: _encode_value(getattr(value, field.name), arrays) for field in fields(value)
        }
        return {"kind": _KIND_BY_CLASS[type(value)], "fields": encoded}
    if isinstance(value, list | tuple):
        return [_encode_value(item, arrays) for item in value]
    return _require_finite(value)


def _upgrade_node(node: Any, upgrade: FormatUpgrade) -> Any:
    """Return `node` with `upgrade` applied to every dataclass node in it, children first."""
    if isinstance(node, list):
        return [_upgrade_node(item, upgrade) for item in node]
    if not isinstance(node, dict) or "kind" not in node:
        return node
    children = {name: _upgrade_node(child, upgrade) for name, child in node["fields"].items()}
    return node | {"fields": upgrade(node["kind"], children)}


def _decode_node(node: Any, arrays: Any) -> Any:
    if isinstance(node, list):
        return [_decode_node(item, arrays) for item in node]
    if not isinstance(node, dict):
        return _require_finite(node)
    if "array" in node:
        return _require_finite(arrays[node["array"]])
    if "objective" in node:
        return OBJECTIVES[node["objective"]]
    values = {name: _decode_node(child, arrays) for name, child in node["fields"].items()}
    return CLASS_BY_KIND[node["kind"]](**values)


def _require_finite(value: Any) -> Any:
    if not isinstance(value, str | None) and not np.isfinite(value).all():
        raise NumericalError("the model contains a number that is not finite")
    return value

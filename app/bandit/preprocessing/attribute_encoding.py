"""Encoding of attributes as features: one-hot columns for text, and z-scores for numbers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.preprocessing.history import Attributes

# Only the most frequent values get a column. The ad line's random effect absorbs rarer ones.
MAX_CATEGORY_COLUMNS = 96
MAX_NUMERIC_COLUMNS = 24
MAX_Z_SCORE = 4.0
INTERDECILE_RANGE_SD = 2.56  # from the 10th to the 90th percentile of the standard normal


@dataclass(frozen=True)
class AttributeEncoder:
    """A fitted mapping from attributes to one-hot columns followed by numeric columns."""

    categories: Sequence[Sequence[str]]  # the (name, value) of each one-hot column
    numeric_names: Sequence[str]  # the attribute name of each numeric column
    center: FloatArray  # the median of each numeric attribute
    scale: FloatArray  # a robust standard deviation of each numeric attribute

    @property
    def column_count(self) -> int:
        return len(self.categories) + len(self.numeric_names)

    @cached_property
    def _column_index_by_key(self) -> dict[tuple[str, ...], int]:
        keys = [*map(tuple, self.categories), *((name,) for name in self.numeric_names)]
        return {key: column for column, key in enumerate(keys)}

    def encode_attributes(
        self, ad_line_attributes: Sequence[Attributes]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the features (L, `column_count`), and the counts (L,) of values with no column."""
        features = np.zeros((len(ad_line_attributes), self.column_count))
        unseen_counts = np.zeros(len(ad_line_attributes))
        column_by_key, first_numeric_column = self._column_index_by_key, len(self.categories)
        for row, attributes in enumerate(ad_line_attributes):
            for name, value in attributes.items():
                column = column_by_key.get((name, value) if isinstance(value, str) else (name,))
                if column is None:
                    unseen_counts[row] += 1
                elif isinstance(value, str):
                    features[row, column] = 1.0
                else:
                    numeric_index = column - first_numeric_column
                    z_score = (value - self.center[numeric_index]) / self.scale[numeric_index]
                    features[row, column] = min(max(z_score, -MAX_Z_SCORE), MAX_Z_SCORE)
        return features, unseen_counts


def fit_attribute_encoder(ad_line_attributes: Sequence[Attributes]) -> AttributeEncoder:
    """Return an encoder for the most frequent text values and numeric attributes."""
    category_counts: Counter[tuple[str, str]] = Counter()
    numbers_by_name: defaultdict[str, list[float]] = defaultdict(list)
    for attributes in ad_line_attributes:
        for name, value in attributes.items():
            if isinstance(value, str):
                category_counts[name, value] += 1
            else:
                numbers_by_name[name].append(value)
    ranked_categories = sorted(category_counts, key=lambda key: (-category_counts[key], key))
    categories = sorted(ranked_categories[:MAX_CATEGORY_COLUMNS])
    ranked_names = sorted(numbers_by_name, key=lambda name: (-len(numbers_by_name[name]), name))
    numeric_names = sorted(ranked_names[:MAX_NUMERIC_COLUMNS])
    # Quantiles are robust: one outlier cannot compress the z-scores of the other values.
    quantiles = [np.quantile(numbers_by_name[name], [0.1, 0.5, 0.9]) for name in numeric_names]
    low, median, high = np.reshape(quantiles, (-1, 3)).T
    scale = np.where(
        high > low, (high - low) / INTERDECILE_RANGE_SD, np.maximum(np.abs(median), 1.0)
    )
    return AttributeEncoder(categories, numeric_names, median.copy(), scale)

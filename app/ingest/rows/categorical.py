"""Integer-coded text columns and group-by helpers, vectorized to handle a million rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CodeArray = NDArray[np.int64]
RowMask = NDArray[np.bool_]

_MAX_GROUP_KEY_RANGE = 2**62  # keeps combined keys within int64


@dataclass(frozen=True)
class CategoricalColumn:
    """A text column stored as a list of categories and one integer code per row."""

    categories: list[str]
    codes: NDArray[Any]  # each row's index in `categories`

    @classmethod
    def from_constant(cls, value: str, row_count: int) -> CategoricalColumn:
        """Return a column with `value` in each of `row_count` rows."""
        return cls([value], np.zeros(row_count, np.int64))

    def __getitem__(self, rows: NDArray[Any]) -> CategoricalColumn:
        return CategoricalColumn(self.categories, self.codes[rows])

    def take_values(self, row_indices: CodeArray) -> list[str]:
        """Return the text of the rows at `row_indices`."""
        return [self.categories[code] for code in self.codes[row_indices].tolist()]

    def compute_mask(self, predicate: Callable[[str], object]) -> RowMask:
        """Return whether each row's text satisfies `predicate`, which runs once per category."""
        return np.array([bool(predicate(value)) for value in self.categories])[self.codes]

    def map_categories(self, transform: Callable[[str], str]) -> CategoricalColumn:
        """Return a column with `transform` applied, whose categories are distinct and sorted."""
        mapped_values = list(map(transform, self.categories))
        categories = sorted(set(mapped_values))
        code_by_value = {value: code for code, value in enumerate(categories)}
        return CategoricalColumn(
            categories, np.array([code_by_value[value] for value in mapped_values])[self.codes]
        )

    def find_first_rows(self) -> CodeArray:
        """Return the index of the first row of each category that occurs, in code order."""
        return np.unique(self.codes, return_index=True)[1]


def compute_group_keys(*columns: NDArray[Any]) -> CodeArray:
    """Return one integer key per row, equal for rows that are equal in all the integer `columns`.

    The keys sort in the lexicographic order of `columns`, and are not consecutive.
    """
    keys, key_range = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        min_value = int(column.min(initial=0))
        value_range = int(column.max(initial=0)) - min_value + 1
        if key_range * value_range > _MAX_GROUP_KEY_RANGE:
            keys, key_range = factorize_values(keys), len(keys)
        if value_range > 1:
            keys, key_range = keys * value_range + (column - min_value), key_range * value_range
    return keys


def factorize_values(values: NDArray[Any]) -> CodeArray:
    """Return the index of each element of `values` among the sorted distinct values."""
    return np.unique(values, return_inverse=True)[1]


def sum_by_group(
    group_codes: CodeArray, values: NDArray[Any], min_group_count: int = 0
) -> NDArray[np.float64]:
    """Return the sum of `values` for each group code, padded with zeros to `min_group_count`."""
    return np.bincount(group_codes, values, min_group_count).astype(np.float64, copy=False)

"""What is held fixed: a text's length, and the user's own columns. They become the columns of a regression.

A number gets a straight line and a spline, and each class a column. A small tree, grown on the part that chooses, adds
any step or interaction that those would miss, such as an outcome that changes at exactly 100 characters.
"""

import numpy as np
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

_UNITS_A_KNOT, _MOST_KNOTS = 100, 6
_UNITS_A_LEAF, _MOST_LEAVES = 50, 16


class Controls:
    """It is fitted to `numbers` (units, numbers), `classes` (units, columns) and the `outcome` of the choosing part."""

    def __init__(self, numbers: np.ndarray, classes: np.ndarray, outcome: np.ndarray) -> None:
        units = len(numbers)
        self._scaler = StandardScaler().fit(numbers)
        self._quantiles = QuantileTransformer(n_quantiles=min(units, 200), subsample=None).fit(numbers)
        knots = min(units // _UNITS_A_KNOT, _MOST_KNOTS)
        self._spline = SplineTransformer(knots).fit(self._quantiles.transform(numbers)) if knots >= 2 else None
        leaves = int(np.clip(units // _UNITS_A_LEAF, 2, _MOST_LEAVES))
        self._tree = DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=5, random_state=0)
        self._tree.fit(self._tree_input(numbers, classes), outcome)

    def _tree_input(self, numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return np.column_stack([self._scaler.transform(numbers), classes])

    def design(self, numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the columns (units, columns) for some units. They include a constant, and may repeat each other."""
        named = np.column_stack([classes, self._tree.apply(self._tree_input(numbers, classes))])
        curves = [self._spline.transform(self._quantiles.transform(numbers))] if self._spline else []
        return np.column_stack(
            [self._scaler.transform(numbers), *curves, OneHotEncoder().fit_transform(named).toarray()]
        )

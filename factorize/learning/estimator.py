"""Dictionary learning on arrays, as a scikit-learn transformer."""

import pickle
from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, vstack
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from factorize.config import DEFAULT_TOL, parse_tiers
from factorize.devices import choose_device
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.learning.defaults import check_sparsity, default_sparsity, schedule
from factorize.learning.hierarchy import find_hierarchy, sample_size
from factorize.learning.learner import TRIAL_STATES, Learner, first_state, make_engine
from factorize.learning.outliers import ordinary_mask
from factorize.learning.penalty import WEIGHT_STATES, find_penalty, fit_weighted_penalty
from factorize.learning.tiered_learner import TieredLearner
from factorize.learning.tiers import Phase, plan_phases, tier_sizes
from factorize.signals import interruptible
from factorize.solvers.choice import from_any_library, make_refit_solver, make_solver, sparse_encode
from factorize.solvers.problem import checked_codes
from factorize.threads import serial_blas

_PENALTY_STATES = 2048
_BATCH_ROWS = 20_000


@lru_cache(1)
def _private_copy(global_state: bytes) -> np.random.RandomState:
    """Return a copy of NumPy's global generator, so that drawing from it does not change the global state.

    The copy is kept while the global state stays the same, so that successive fits get different seeds.
    """
    return pickle.loads(global_state)


class DictionaryLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn unit atoms on which the rows of `X` have sparse, non-negative codes. It is a scikit-learn transformer.

    `X` is an array or a torch tensor of any floating-point type. It is not centred or scaled.

    Parameters
    ----------
    n_components : int, optional
        The number of atoms. By default, the width of `X`.
    alpha, sparsity : float, optional
        Give `alpha`, the penalty; or `sparsity`, the mean number of non-zeros for which the penalty is found. By
        default, the sparsity is 48, or a quarter of the width or of the atoms if that is lower.
    max_steps : int, optional
        By default, about one pass over `X`, from 200 to 2,000 steps.
    batch_size : int, optional
        The rows in a step. By default two for each atom, from 512 to 32,768. With tiers, over 4,096 atoms get fewer.
    solver, tol : str, float
        As in `sparse_encode`.
    device : str
        `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
    random_state : int or numpy.random.RandomState, optional
        It fixes the result. Without it, NumPy's global generator gives a seed, and is left as it was.
    drop_outliers : bool
        Whether learning leaves out the rows that are over 6 times as far from the centre as the median row is, as a
        run's does. A few such rows would attract most atoms.
    encoder : str
        `lasso`; or `refit`, which drops a lasso code's weak activations and refits the rest.
    tiers : str, int or list of int, optional
        Learn general atoms first, and then ever more specific ones. Give `auto`, the number of tiers, or their sizes.
        `max_steps` and `batch_size` are then those of the last tier.
        A run's default recipe is `tiers="auto", encoder="refit"`.

    Attributes
    ----------
    components_ : numpy.ndarray
        The atoms, of shape (n_components, width).
    alpha_ : float
        The penalty.
    n_steps_ : int
        The steps that were taken.
    penalty_weights_ : numpy.ndarray or None
        For the encoder `refit`, each atom's penalty as a multiple of `alpha_`.
    tiers_ : numpy.ndarray or None
        With `tiers`, the tier of each atom, where 0 is the most general.
    family_ : numpy.ndarray or None
        With `tiers`, a row for each atom and each more general atom that it fires under.

    Examples
    --------
    >>> learner = factorize.DictionaryLearner(40, sparsity=4, max_steps=10, random_state=0)
    >>> codes = learner.fit(X).transform(X)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | None = None,
        sparsity: float | None = None,
        max_steps: int | None = None,
        batch_size: int | None = None,
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
        device: str = "cpu",
        random_state: Any = None,
        drop_outliers: bool = True,
        encoder: str = "lasso",
        tiers: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.sparsity = sparsity
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.solver = solver
        self.tol = tol
        self.device = device
        self.random_state = random_state
        self.drop_outliers = drop_outliers
        self.encoder = encoder
        self.tiers = tiers

    _learner: Learner | None  # `partial_fit` continues with this learner; it is None after learning in tiers
    alpha_: float
    penalty_weights_: np.ndarray | None
    tiers_: np.ndarray | None
    family_: np.ndarray | None

    @interruptible()
    @documented(
        "This learner.",
        "factorize.DictionaryLearner(40, alpha=1.0, max_steps=10).fit(X).components_",
        X="States, of shape (rows, width).",
        y="It is ignored, and is there for scikit-learn's pipelines.",
    )
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Learn the atoms from the start."""
        states = self._training_rows(self._states(X, reset=True))
        random = self._random()
        # As in a run, the final penalty is found on states that the atoms were not fitted to, if some can be spared.
        order = random.permutation(len(states))
        wanted = WEIGHT_STATES if self.encoder == "refit" else _PENALTY_STATES
        spared = min(len(states) // 10, wanted) if self.alpha is None and len(states) >= 500 else 0
        training, for_penalty = order[spared:], states[order[: spared or wanted]]
        factors = self.n_components or states.shape[1]
        sizes = self._tier_sizes(factors)
        steps, batch_size = schedule(len(training), factors, bool(sizes), self.max_steps, self.batch_size)
        batch_size = min(batch_size, len(training))
        if sizes:
            self._learn_tiers(states, training, plan_phases(sizes, steps, batch_size), random)
            self._fit_encoder(for_penalty)
            counted = order[: sample_size(factors)]
            batches = np.array_split(counted, -(-len(counted) // _BATCH_ROWS))
            found = find_hierarchy(sizes, vstack([self._codes(states[rows]) for rows in batches], "csr"))
            self.tiers_, self.family_ = found.tiers, found.family
            return self
        learner = self._start(states[training[: TRIAL_STATES + factors]], random)
        for _ in range(steps):
            learner.learn(states[random.choice(training, batch_size, replace=False)], steps)
        self._take_atoms(learner)
        self._fit_encoder(for_penalty)
        if self.encoder == "lasso":  # `partial_fit` continues from the final penalty
            learner.state.penalty = self.alpha_
        return self

    @interruptible()
    @documented(
        "This learner.",
        "learner = factorize.DictionaryLearner(40, alpha=1.0)",
        "for batch in (X[:100], X[100:]):\n...     learner = learner.partial_fit(batch)",
        X="States, of shape (rows, width).",
        y="It is ignored, and is there for scikit-learn's pipelines.",
    )
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Take one step of learning, with `X` as its batch. Tiers are learned in turn, so they need `fit`."""
        is_first = not hasattr(self, "_learner")
        states = self._training_rows(self._states(X, reset=is_first))
        if self._tier_sizes(self.n_components or states.shape[1]) or not (is_first or self._learner):
            raise FactorizeError("Tiers are learned one after another, which partial_fit cannot do. Use fit.")
        learner = self._start(states, self._random()) if is_first else self._learner
        assert learner
        learner.learn(states, None)
        self._take_atoms(learner)
        if self.encoder == "refit":
            self._fit_encoder(states)
        return self

    @documented(
        "Dense codes, of shape (rows, n_components).",
        "factorize.DictionaryLearner(40, alpha=1.0, max_steps=10).fit(X).transform(X[:5])",
        X="States, of shape (rows, width).",
    )
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Find the codes of some states. `factorize.sparse_encode` gives lasso codes as a sparse matrix."""
        check_is_fitted(self)
        return self._codes(self._states(X, reset=False)).toarray()

    @documented(
        "States, of shape (rows, width).",
        "learner = factorize.DictionaryLearner(40, alpha=1.0, max_steps=10).fit(X)",
        "learner.inverse_transform(learner.transform(X))",
        X="Codes, of shape (rows, n_components).",
    )
    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Find the states that some codes stand for."""
        check_is_fitted(self)
        return check_array(from_any_library(X), accept_sparse=True) @ self.components_

    @documented(
        "The share of the squared length of `X` that is rebuilt.",
        "factorize.DictionaryLearner(40, alpha=1.0, max_steps=10).fit(X).score(X)",
        X="States, of shape (rows, width).",
        y="It is ignored, and is there for scikit-learn's pipelines.",
    )
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Measure how well codes rebuild some states. The score rises as codes get denser."""
        rebuilt, states = self.inverse_transform(self.transform(X)), self._states(X, reset=False)
        total = np.square(states).sum(dtype=np.float64)
        return float(1 - np.square(states - rebuilt).sum(dtype=np.float64) / total) if total else 1.0

    def _check_parameters(self) -> None:
        for name in ("n_components", "max_steps", "batch_size", "alpha", "sparsity", "tol"):
            value, is_count = getattr(self, name), name in ("n_components", "max_steps", "batch_size")
            is_positive = isinstance(value, Integral if is_count else Real) and 0 < float(value) < np.inf
            if not is_positive and (value is not None or name == "tol"):
                raise FactorizeError(f"{name} must be a positive {'whole ' * is_count}number; got {value!r}.")
        if self.encoder not in ("lasso", "refit"):
            raise FactorizeError(f"encoder must be 'lasso' or 'refit'; got {self.encoder!r}.")

    def _tier_sizes(self, factors: int) -> list[int] | None:
        try:
            tiers = None if self.tiers is None else parse_tiers(self.tiers)
        except ValueError as error:
            raise FactorizeError(f"tiers must be {error}; got {self.tiers!r}.") from None
        return tier_sizes(tiers, factors)

    def _codes(self, states: np.ndarray) -> csr_matrix:
        if self.penalty_weights_ is None:
            return sparse_encode(states, self.components_, self.alpha_, self.solver, self.tol, device=self.device).codes
        atoms, device = self.components_.astype(states.dtype, copy=False), choose_device(self.device)
        solver = make_refit_solver(atoms, self.penalty_weights_, self.solver, device)
        return checked_codes(solver.solve(states, self.alpha_, self.tol), self.tol)

    def _states(self, X: ArrayLike, reset: bool) -> np.ndarray:
        self._check_parameters()
        return validate_data(self, from_any_library(X), reset=reset, dtype=[np.float64, np.float32])

    def _training_rows(self, states: np.ndarray) -> np.ndarray:
        """Return the rows to learn from. They are copied only if some are left out."""
        return states[ordinary] if self.drop_outliers and not (ordinary := ordinary_mask(states)).all() else states

    def _random(self) -> np.random.Generator:
        source = check_random_state(self.random_state)
        if self.random_state is None:
            source = _private_copy(pickle.dumps(source))
        return np.random.default_rng(source.randint(2**31))

    def _sparsity(self, factors: int, width: int) -> float | None:
        """Return the mean number of non-zeros to aim for, or None if the penalty is fixed."""
        if self.alpha is None:
            check_sparsity(sparsity := self.sparsity or default_sparsity(factors, width), factors, width)
            return sparsity
        if self.sparsity is not None:
            raise FactorizeError("Give alpha or sparsity, not both: each determines the other.")
        return None

    def _start(self, states: np.ndarray, random: np.random.Generator) -> Learner:
        factors = self.n_components or states.shape[1]
        sparsity = self._sparsity(factors, states.shape[1])
        engine = make_engine(self.solver, choose_device(self.device))
        return Learner(
            first_state(states.astype(np.float32), random, factors, self.alpha, sparsity, engine), sparsity, engine
        )

    def _learn_tiers(
        self, states: np.ndarray, training: np.ndarray, phases: list[Phase], random: np.random.Generator
    ) -> None:
        shape, seed = (phases[-1].stop, states.shape[1]), int(random.integers(2**31))

        def draw(numbers: range, count: int, _: object) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for number in numbers:
                rows = np.random.default_rng([seed, number]).choice(training, min(count, len(training)), replace=False)
                yield states[rows].astype(np.float32, copy=False), np.ones(len(rows))

        sparsity = self._sparsity(*shape) or default_sparsity(*shape)
        learner = TieredLearner(phases, sparsity, seed, make_engine(self.solver, choose_device(self.device)))
        with serial_blas():
            for _ in learner.run(draw):
                pass
        self._take_atoms(learner)

    def _fit_encoder(self, states: np.ndarray) -> None:
        atoms, sparsity = self.components_, self._sparsity(*self.components_.shape)
        states, device = states.astype(np.float32, copy=False), choose_device(self.device)
        penalty = float(self.alpha or self.alpha_)
        if self.encoder == "refit":
            penalty, self.penalty_weights_ = fit_weighted_penalty(atoms, states, sparsity, penalty, self.solver, device)
        elif sparsity is not None:
            penalty = find_penalty(make_solver(atoms, self.solver, device), states, sparsity, penalty)
        self.alpha_ = penalty

    def _take_atoms(self, learner: Learner | TieredLearner) -> None:
        self._learner = learner if isinstance(learner, Learner) else None
        self.components_, penalty = learner.so_far()
        self.alpha_, self.penalty_weights_, self.tiers_, self.family_ = float(penalty), None, None, None
        self.n_steps_, self._n_features_out = learner.step, len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

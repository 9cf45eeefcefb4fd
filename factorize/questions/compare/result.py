"""The result of `compare`."""

from dataclasses import dataclass

from factorize.display import Displayed


@dataclass(frozen=True)
class Pairing:
    factor: int
    match: int | None  # its partner by atoms; None if it is left alone
    cosine: float
    correlation: float  # of its activations with that partner's
    activation_match: int | None  # its partner by activations
    activation_correlation: float


@dataclass(frozen=True)
class Comparison(Displayed):
    """Which factors of one run recur in another, as `Run.compare` finds.

    Attributes
    ----------
    run, other : str
        The two runs' names.
    factors, other_factors : int
        The sizes of their dictionaries.
    layers, tokens : list of int, int
        On which states the activations were compared.
    threshold : float
        The cosine or correlation from which a factor counts as recurring.
    recurring, recurring_by_activations, recurring_by_both : float
        The shares of this run's factors that recur by their atoms, by their activations, and by both at once.
    silent : int
        The factors that do not fire on these tokens, and so have no correlation.
    matches : list
        For each `factor`: its `match` by atoms, with their `cosine` and `correlation`; and its `activation_match`, with
        their `activation_correlation`.

    Examples
    --------
    >>> run.compare("runs/again").matches[7].cosine
    """

    _table = "matches"

    run: str
    other: str
    factors: int
    other_factors: int
    layers: list[int]
    tokens: int
    threshold: float
    recurring: float
    recurring_by_activations: float
    recurring_by_both: float
    silent: int
    matches: list[Pairing]

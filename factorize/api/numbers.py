"""Checks on the numbers that callers pass: counts, factors and layers."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from numbers import Real
from typing import Any, SupportsIndex

from factorize.errors import FactorizeError, warn
from factorize.store.reader import Reader

Numbers = int | Iterable[int]
Factors = SupportsIndex | Iterable[SupportsIndex]  # numbers, or `Factor`s


def whole_number(value: object, name: str) -> int:
    """Return any integer as an int. A `Factor` has a number too, but that is no layer and no count."""
    try:
        return operator.index(None if is_dataclass(value) else value)  # type: ignore[arg-type]
    except TypeError:
        raise FactorizeError(f"{name} must be a whole number; got {value!r:.60}.") from None


def check_count(n: int, flag: str = "-n", least: int = 1, most: int | None = None) -> int:
    if whole_number(n, flag) < least or (most is not None and n > most):
        allowed = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise FactorizeError(f"{flag} must be {allowed}; got {n}.")
    return int(n)


def check_factor(reader: Reader, factor: SupportsIndex) -> int:
    is_result = is_dataclass(factor) and hasattr(factor, "__index__")  # one about a factor, which stands for it
    number = factor.__index__() if is_result else whole_number(factor, "A factor")
    if not 0 <= number < reader.factors:
        raise FactorizeError(f"There is no factor {number}: this run has factors 0 to {reader.factors - 1}.")
    return number


def check_layer(reader: Reader, layer: int) -> int:
    if whole_number(layer, "A layer") not in (layers := reader.layers):
        whole = layers == list(range(layers[0], layers[-1] + 1)) and len(layers) > 2
        have = f"{layers[0]} to {layers[-1]}" if whole else ", ".join(map(str, layers))
        raise FactorizeError(f"There is no layer {layer}: this run has layers {have}.")
    return int(layer)


def check_contexts(reader: Reader, n: int, flag: str = "-n", least: int = 1) -> int:
    """Return how many of `n` top contexts the run can give, after a warning if it has kept fewer."""
    reader.folder.require("encode")
    if check_count(n, flag, least) > (kept := reader.folder.settings("encode").contexts) and reader.folder.has("text"):
        warn(
            f"This run keeps {kept} contexts for each factor and layer, not {n}. A new run with --contexts keeps more."
        )
    return min(int(n), kept)


def check_band(band: Any) -> tuple[float, float]:
    """Return the two shares of a factor's largest activation that `--between` gives."""
    shares = [check_number(share, "--between") for share in band] if isinstance(band, tuple | list) else []
    if len(shares) != 2 or not 0 <= shares[0] < shares[1] <= 1:
        raise FactorizeError(
            f"--between takes two shares of the largest activation, from 0 to 1, such as 0.25 0.5; got {band!r:.60}."
        )
    return float(shares[0]), float(shares[1])


def check_number(value: object, flag: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise FactorizeError(f"{flag} must be a finite number; got {value!r}.")
    return float(value)


def distinct_numbers(numbers: Factors, check: Callable[[Any], int], kind: str) -> list[int]:
    listed = numbers if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]
    if not (found := list(dict.fromkeys(map(check, listed)))):
        raise FactorizeError(f"Give at least one {kind}.")
    return found

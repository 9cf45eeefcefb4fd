"""Codes of text that is not in a run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from factorize.errors import FactorizeError

if TYPE_CHECKING:
    import pyarrow as pa
    from scipy.sparse import csr_matrix


@dataclass(frozen=True, repr=False)
class Encoded:
    """What `Run.encode` returns: the same pair as a run has for its corpus."""

    _codes: dict[int, "csr_matrix"]
    _tokens: "pa.Table"

    def __repr__(self) -> str:
        return f"<Encoded: {len(self._tokens):,} tokens at layers {self.layers}>"

    @property
    def layers(self) -> list[int]:
        return list(self._codes)

    def codes(self, layer: int) -> "csr_matrix":
        """(tokens, factors)"""
        if layer not in self._codes:
            raise FactorizeError(f"There is no layer {layer}: the text was encoded at layers {self.layers}.")
        return self._codes[layer]

    def tokens(self) -> "pa.Table":
        """One row for each row of `codes`. A token is `texts[source.row][start:end]`."""
        return self._tokens

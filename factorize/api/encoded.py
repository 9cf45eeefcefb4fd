"""Codes of text that is not in a run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from factorize.errors import FactorizeError

if TYPE_CHECKING:
    import pyarrow as pa
    from scipy.sparse import csr_matrix


@dataclass(frozen=True, repr=False)
class Encoded:
    """The codes and tokens of new text, as `Run.encode` returns them.

    Attributes
    ----------
    layers : list of int
        The layers at which the text was encoded.

    Examples
    --------
    >>> encoded = run.encode("The king left.")
    >>> encoded.codes(2).shape[0] == len(encoded.tokens())
    """

    _codes: dict[int, "csr_matrix"]
    _tokens: "pa.Table"

    def __repr__(self) -> str:
        return f"<Encoded: {len(self._tokens):,} tokens at layers {self.layers}>"

    @property
    def layers(self) -> list[int]:
        """The layers at which the text was encoded."""
        return list(self._codes)

    def codes(self, layer: int) -> "csr_matrix":
        """Return the codes of one layer.

        Parameters
        ----------
        layer : int
            One of the layers at which the text was encoded.

        Returns
        -------
        scipy.sparse.csr_matrix
            A row for each row of `tokens()`, and a column for each factor.

        Examples
        --------
        >>> run.encode("The king left.").codes(2)
        """
        if layer not in self._codes:
            raise FactorizeError(f"There is no layer {layer}: the text was encoded at layers {self.layers}.")
        return self._codes[layer]

    def tokens(self) -> "pa.Table":
        """List the text's tokens.

        Returns
        -------
        pyarrow.Table
            A row for each row of `codes(layer)`. A token is `texts[source.row][start:end]`.

        Examples
        --------
        >>> run.encode("The king left.").tokens()["text"]
        """
        return self._tokens

"""Codes of text that is not in a run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.codes.pooling import Pooled, check_pool, pool_passages
from factorize.corpus.passages import valid_text
from factorize.dictionary.presence import where_present
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.model.text_coder import Coder
from factorize.store.codes import without_rows
from factorize.store.text import Source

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
    _outliers: dict[int, np.ndarray] = field(default_factory=dict)
    _sources: list[Source] = field(default_factory=list)  # one for each text, also for a text without tokens
    _thresholds: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<Encoded: {len(self._tokens):,} tokens at layers {self.layers}>"

    @property
    def layers(self) -> list[int]:
        """The layers at which the text was encoded."""
        return list(self._codes)

    @documented(
        "A row for each row of `tokens()`, and a column for each factor.",
        'run.encode("The king left.").codes(2)',
        layer="One of the layers at which the text was encoded.",
    )
    def codes(self, layer: int, *, skip_outliers: bool = True) -> "csr_matrix":
        """Return the codes of one layer. An outlier's row is empty."""
        skipped = self.outliers(layer) & bool(skip_outliers)
        return without_rows(self._codes[layer], skipped)

    @documented(
        "A boolean mask with an entry for each row of `codes(layer)`.",
        'run.encode("The king left.").outliers(2)',
        layer="One of the layers at which the text was encoded.",
    )
    def outliers(self, layer: int) -> np.ndarray:
        """Find the tokens whose states are far longer than usual."""
        if layer not in self._codes:
            raise FactorizeError(f"There is no layer {layer}: the text was encoded at layers {self.layers}.")
        return self._outliers[layer]

    @documented(
        "A row for each row of `codes(layer)`. A token is `texts[source.row][start:end]`.",
        'run.encode("The king left.").tokens()["text"]',
    )
    def tokens(self) -> "pa.Table":
        """List the text's tokens."""
        return self._tokens

    @documented(
        "A row for each text, in the order in which they were given. An empty text has a row of zeros.",
        'run.encode(["The king left.", "She saw a bird."]).pooled(2).matrix',
        layer="One of the layers at which the text was encoded.",
        weak="Also count the activations under a factor's threshold, where it is not present.",
    )
    def pooled(self, layer: int, pool: str = "mean", *, skip_outliers: bool = True, weak: bool = False) -> Pooled:
        """Pool the codes of each text's tokens into one row."""
        codes, pool, count = self.codes(layer, skip_outliers=skip_outliers), check_pool(pool), len(self._sources)
        codes = where_present(codes, None if weak else self._thresholds)
        lengths = np.bincount(self._tokens["source"].combine_chunks().field("row").to_numpy(), minlength=count)
        parts, own = [(codes, self._outliers[layer], lengths)], [[text] for text in range(count)]
        matrix, tokens = pool_passages(parts, own, pool, skip_outliers)
        return Pooled(matrix, list(self._sources), tokens, np.zeros(count, bool), layer, pool)


def encode_texts(coder: Coder, texts: Iterable[Any], layers: list[int]) -> Encoded:
    from factorize.codes.tables import source_array, token_table
    from factorize.corpus.reading import read_strings

    passages = [replace(passage, text=valid_text(passage.text)) for passage in read_strings(texts)]
    cut = [(passage.row, window) for passage, windows in coder.cutter.passages(passages) for window in windows]
    windows = [window for _, window in cut]
    sources = source_array([Source(None, None, row, window.offset, None) for row, window in cut], {"id": False})
    with_roles = getattr(coder.cutter, "obeys_special", False) or any(
        window.framed and window.framed.roles for window in windows
    )
    codes, outliers = coder.encode_with_outliers(windows, layers)
    by_text = [Source(None, None, passage.row, 0, None, passage.index) for passage in passages]
    return Encoded(codes, token_table(windows, sources, with_roles), outliers, by_text, coder.dictionary.thresholds)

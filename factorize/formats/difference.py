"""Measure how far another tool's codes are from ours, on the same atoms and states."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import norm

from factorize.config import Settings
from factorize.corpus.demo import demo_texts
from factorize.corpus.reading import Corpus
from factorize.dictionary.fit import FitSums, Reconstruction, fit
from factorize.dictionary.normalization import less_own_mean
from factorize.formats.selection import Selection
from factorize.model.samples import Sample, corpus_sample, run_sample

_STATES = 2048


@dataclass(frozen=True)
class Coded:
    """A sample of one layer's states, without outliers, and our codes for them."""

    layer: int
    raw: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    codes: csr_matrix


# A function that returns the other tool's codes (states, exported factors) in our units, and its reconstruction.
OtherEncoder = Callable[[Coded], tuple[csr_matrix, np.ndarray]]


def _sample(selection: Selection) -> Sample:
    reader, tokens = selection.reader, max(_STATES // len(selection.layers), 1)
    if not reader.folder.has("corpus"):
        return corpus_sample(reader, selection.load_model, Corpus(None, demo_texts()), Settings(), tokens)
    held_out = reader.layout.held_out
    return run_sample(reader, selection.load_model, held_out if held_out.any() else ~held_out, tokens)


def coded_states(selection: Selection) -> Iterator[Coded]:
    """Yield a sample of each exported layer's states with our codes. It is from held-out text, if there is any."""
    dictionary = selection.reader.dictionary_on("cpu")
    parts: dict[int, list[np.ndarray]] = {}
    for layer, raw in _sample(selection).states(selection.layers):
        parts.setdefault(layer, []).append(raw)
    for layer, layer_index in zip(selection.layers, selection.layer_indexes, strict=True):
        raw = np.concatenate(parts[layer])
        states = dictionary.normalize(raw, layer)
        raw = less_own_mean(raw) if dictionary.is_centred else raw
        ordinary = ~dictionary.outliers(states, layer)
        codes = dictionary.encode_normalized(states[ordinary], layer)
        yield Coded(layer, raw[ordinary], dictionary.mean[layer_index], dictionary.scale[layer_index], codes)


def describe_difference(selection: Selection, layers: list[Coded], encode: OtherEncoder) -> str:
    atoms, cosines = selection.reader.dictionary.atoms[selection.factors], []
    sums: tuple[list[FitSums], list[FitSums]] = ([], [])
    for coded in layers:
        ours, (theirs, rebuilt) = coded.codes[:, selection.factors], encode(coded)
        states, rebuilt = ((raw - coded.mean) / coded.scale for raw in (coded.raw, rebuilt))
        sums[0].append(FitSums.of(states, Reconstruction(theirs, rebuilt, None, 0.0)))
        sums[1].append(FitSums.of(states, Reconstruction(ours, ours @ atoms, None, 0.0)))
        dot_products = np.asarray(ours.multiply(theirs).sum(axis=1))[:, 0]
        lengths = norm(ours, axis=1), norm(theirs, axis=1)
        either = np.maximum(*lengths) > 0
        cosines.append((dot_products / np.maximum(lengths[0] * lengths[1], 1e-30))[either])
    (their, our), measured = map(fit, sums), np.concatenate(cosines)
    if not len(measured) or their["fvu"] is None:
        return "The run has too few states on which these factors fire to measure the difference."
    text = "the run's text" if selection.reader.folder.has("corpus") else "the demo's text"
    return (
        f"On {sum(len(coded.raw) for coded in layers):,} states of {text}, those codes have a mean cosine of "
        f"{measured.mean():.2f} with ours. They have {their['l0']:.1f} non-zeros against our {our['l0']:.1f}, and "
        f"leave {their['fvu']:.3f} of the variance unexplained against our {our['fvu']:.3f}."
    )

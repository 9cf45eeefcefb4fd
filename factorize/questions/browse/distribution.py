"""A factor beyond its top contexts: all the tokens of a window on which it fires, and its weaker activations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from factorize.errors import setting, warn
from factorize.factors.contexts import Context, Located, contexts_at
from factorize.store.codes import keeps_all_codes
from factorize.store.layout import group
from factorize.store.reader import Reader

_BANDS, _BINS = 4, 32


@dataclass(frozen=True)
class Firing:
    start: int
    end: int
    activation: float


class ShadedContext(Context):
    fired: list[Firing]  # every token of the window in which the factor is present


@dataclass(frozen=True)
class Band:
    low: float
    high: float
    count: int
    contexts: list[ShadedContext]  # a random sample of the activations in this band


@dataclass(frozen=True)
class Distribution:
    factor: int
    layer: int
    tokens: int  # the number of tokens that the histogram covers
    all_codes: bool  # if not, only the top contexts' windows have codes, so weak activations are missing
    largest: float
    counts: list[int]  # in equal bins from 0 to `largest`
    bands: list[Band]  # strongest first


@dataclass(frozen=True)
class Histogram:
    """A distribution whose bands have no contexts yet, with the tokens that were sampled for them, band by band."""

    whole: Distribution
    tokens: np.ndarray
    activations: np.ndarray


def firings(reader: Reader, factor: int, context: Located) -> list[Firing]:
    shard = reader.layout.shard_of(context.window)
    text = reader.text_shard(shard)
    start, end = (reader.layout.token_bounds[context.window : context.window + 2] - text.first_token).tolist()
    tokens, activations = reader.activations.of(factor, context.layer, shard, start, end)
    entries = zip(text.tokens[tokens].tolist(), activations.tolist(), strict=True)
    least = min(reader.thresholds[factor], getattr(context, "activation", np.inf))  # A weak context is still shown.
    return [Firing(first, last, activation) for (_, first, last), activation in entries if activation >= least]


def shade(reader: Reader, contexts: list[Context]) -> list[ShadedContext]:
    """Add to each context all its tokens on which the factor fires. A run without codes knows only the top token."""
    if not reader.folder.has("codes"):
        return [ShadedContext(**vars(c), fired=[Firing(c.start, c.end, c.activation)]) for c in contexts]
    return [ShadedContext(**vars(context), fired=firings(reader, context.factor, context)) for context in contexts]


def _ordinary_firings(reader: Reader, factors: np.ndarray, layer: int, shard: int) -> tuple[np.ndarray, ...]:
    """Return a shard's firings without outliers, as tokens (numbered across the run), factors and activations."""
    tokens, owners, activations = reader.activations.of_many(factors, layer, shard)
    return tokens + reader.layout.first_token(shard), owners, activations


def contexts_between(
    reader: Reader, factor: int, layer: int, band: tuple[float, float], count: int, seed: int
) -> list[Context]:
    """Sample the tokens whose activation is in `band`, given as shares of the largest. The strongest come first."""
    reader.folder.require_part("codes")
    if not keeps_all_codes(reader.folder):
        made = f"{reader.folder.name} was made with {setting('codes', 'top')}"
        warn(f"{made}, so the sample is of the top contexts' windows alone.")
    low, high = np.array(band) * reader.top_list(layer).activations[factor, 0]
    draws, kept = np.random.default_rng([seed, factor, layer]), np.zeros((0, 3))
    for shard in range(reader.layout.shards):
        tokens, _, activations = _ordinary_firings(reader, np.array([factor]), layer, shard)
        inside = (activations >= low) & (activations <= high)
        # Each token gets a random number. Those with the lowest numbers are a uniform sample.
        found = [draws.random(inside.sum()), tokens[inside], activations[inside]]
        kept = np.concatenate([kept, np.stack(found, axis=1)])
        kept = kept[np.argsort(kept[:, 0])[:count]]
    strongest_first = kept[np.argsort(-kept[:, 2], stable=True), 1:].tolist()
    return contexts_at(reader, [(int(token), factor, layer, activation) for token, activation in strongest_first])


def _histogram(
    reader: Reader, factor: int, layer: int, counted: int, tokens: np.ndarray, activations: np.ndarray, samples: int
) -> Histogram:
    # The top list covers the whole corpus, which the shards may not.
    largest = float(max(activations.max(initial=0), reader.top_list(layer).activations[factor, 0]))
    if not reader.folder.has("codes"):
        return Histogram(Distribution(factor, layer, 0, False, largest, [], []), tokens, activations)
    bins = np.minimum(activations / (largest or 1) * _BINS, _BINS - 1).astype(int)
    rng, bands, drawn = np.random.default_rng([factor, layer]), [], []
    for band in reversed(range(_BANDS if largest else 0)):
        inside = np.flatnonzero(bins * _BANDS // _BINS == band)
        drawn += sorted(rng.choice(inside, min(samples, len(inside)), replace=False), key=lambda at: -activations[at])
        bands.append(Band(largest * band / _BANDS, largest * (band + 1) / _BANDS, len(inside), []))
    counts = np.bincount(bins, minlength=_BINS).tolist()
    whole = Distribution(factor, layer, counted, keeps_all_codes(reader.folder), largest, counts, bands)
    return Histogram(whole, tokens[drawn], activations[drawn])


def _histograms(reader: Reader, factors: np.ndarray, layer: int, samples: int) -> Iterator[Histogram]:
    """Yield a histogram for each of the ascending `factors`. Outliers are left out, as in top contexts."""
    counted = 0
    parts: list[tuple[np.ndarray, ...]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))]
    for shard in reader.layout.spread_shards() if reader.folder.has("codes") else ():
        parts.append(_ordinary_firings(reader, factors, layer, shard))
        counted += int(np.count_nonzero(~reader.activations.outliers(layer, shard)))
    tokens, owners, activations = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(owners, stable=True)
    for factor, own in zip(factors.tolist(), np.split(order, owners[order].searchsorted(factors[1:])), strict=True):
        yield _histogram(reader, factor, layer, counted, tokens[own], activations[own], samples)


def all_histograms(reader: Reader, samples: int) -> Iterator[Histogram]:
    """Yield every factor's histogram at its peak layer. The codes of each layer are read once."""
    for layer_index, factors in group(reader.table.importance.argmax(axis=1)):
        yield from _histograms(reader, factors, reader.layers[layer_index], samples)


def distribution(reader: Reader, factor: int, layer: int, samples: int) -> Distribution:
    """Return a factor's histogram with sampled contexts for each band. The sample is the same each time."""
    [found] = _histograms(reader, np.array([factor]), layer, samples)
    drawn = zip(found.tokens.tolist(), found.activations.tolist(), strict=True)
    entries = [(token, factor, layer, activation) for token, activation in drawn]
    contexts = iter(shade(reader, contexts_at(reader, entries)))
    bands = [replace(band, contexts=[*islice(contexts, min(samples, band.count))]) for band in found.whole.bands]
    return replace(found.whole, bands=bands)

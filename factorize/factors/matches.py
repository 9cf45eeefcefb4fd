"""Each factor's best match in the other runs that it has been compared with."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from factorize.store.reader import Reader
from factorize.store.results import ResultKind, with_all_layers


@dataclass(frozen=True)
class BestMatch:
    run: str  # as it was named in the comparison
    factor: int  # its number there
    cosine: float  # between the two atoms
    correlation: float  # between the two factors' activations


def without_folders(match: BestMatch) -> BestMatch:
    """Return a match that names the other run by its last name alone, as is right for sharing."""
    return replace(match, run=PurePath(match.run).name)


MATCHES = ResultKind(
    "matches", 1, BestMatch, "nobody", for_export=lambda match, *runs: with_all_layers(without_folders(match), *runs)
)


def keep_better_matches(reader: Reader, found: dict[int, BestMatch]) -> None:
    """Store each match that is at least as close as the one that its factor has."""
    kept = dict(reader.results(MATCHES).read())
    better = {n: match for n, match in found.items() if n not in kept or match.cosine >= kept[n].cosine}
    reader.results(MATCHES).keep(better, "The factors' best matches are")

"""Which passages a sample of windows has only in part.

A window's source does not say how long its passage is, so `collect` notes this beside the run's other results. The file
is not a part of a stage: a run is whole without it.
"""

from contextlib import suppress

import numpy as np

from factorize.errors import FactorizeError
from factorize.store.arrays import ArrayFile, pack
from factorize.store.disk import inside, write_file
from factorize.store.folder import Folder
from factorize.store.parts import RESULTS

PARTIAL_PASSAGES = f"{RESULTS}/partial-passages.h5"


def _sample_key(folder: Folder) -> np.ndarray:
    corpus, settings = folder.manifest.corpus, folder.settings("collect")
    key = f"{corpus.fingerprint} {corpus.tokens} {corpus.windows} {settings.data_seed} {settings.window}"
    return np.frombuffer(key.encode(), np.uint8)


def write_partial_marks(folder: Folder, marks: np.ndarray) -> None:
    """Store a mark for each source of each window, in the run's order."""
    arrays = {"sample": _sample_key(folder), "marks": marks.astype(np.uint8)}
    write_file(inside(folder.path, PARTIAL_PASSAGES), *pack(arrays))


def read_partial_marks(folder: Folder, sources: int | None = None) -> np.ndarray | None:
    """Return the marks, or None if the run has none that belong to its sample."""
    with suppress(FactorizeError), ArrayFile(inside(folder.path, PARTIAL_PASSAGES)) as file:
        if np.array_equal(file.array("sample", np.uint8, (None,)), _sample_key(folder)):
            return file.array("marks", bool, (sources,))
    return None


def copy_partial_marks(source: Folder, copy: Folder) -> None:
    """Give the marks to a run that has the same windows."""
    if (marks := read_partial_marks(source)) is not None:
        write_partial_marks(copy, marks)

"""The rows of a run's corpus, with the factors that are present in each."""

import zlib
from array import array
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, vstack

from factorize.dictionary.presence import strengths_of
from factorize.store.codes import stored_codes
from factorize.store.reader import Reader
from factorize.store.text import text_shards

ROW_BITS = 40  # A row's key is its file's number, shifted by this, plus its own number in that file.


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())


@dataclass(frozen=True)
class Rows:
    keys: np.ndarray  # (rows,) ascending
    checks: np.ndarray  # (rows, 3): the offset, the length and the checksum of one of each row's units
    strengths: csc_matrix  # (units, factors), where present, with each factor at its peak layer
    present: csc_matrix  # (rows, factors) of ones


def _strengths(reader: Reader) -> csr_matrix:
    peaks, thresholds = reader.table.importance.argmax(axis=1), reader.thresholds
    found = csr_matrix((reader.layout.tokens, reader.factors), dtype=np.float32)
    for at in np.unique(peaks):
        shards, own = (
            stored_codes(reader.folder, reader.layout, reader.layers[at], True),
            np.where(peaks == at, thresholds, np.inf),
        )
        found += vstack([strengths_of(codes, own) for codes in shards], "csr")
    return found


def read_rows(reader: Reader) -> Rows:
    reader.folder.require_part("corpus")
    strengths, files = _strengths(reader), {file: at for at, file in enumerate(reader.folder.manifest.corpus.files)}
    flat = array("q")
    for shard, windows in text_shards(reader.folder, reader.layout):
        for window in windows.tolist():
            text = shard.text(window)
            for source in shard.sources(window):
                key = (files.get(source.file or "", 0) << ROW_BITS) + source.row % (1 << ROW_BITS)
                flat.extend((key, window, source.offset, len(text), checksum(text)))
    uses = np.frombuffer(flat, np.int64).reshape(-1, 5)
    keys, firsts, rows = np.unique(uses[:, 0], return_index=True, return_inverse=True)
    members = csr_matrix((np.ones(len(uses), np.float32), (rows, uses[:, 1])), (len(keys), strengths.shape[0]))
    return Rows(keys, uses[firsts, 2:], strengths.tocsc(), csc_matrix(members @ strengths > 0, dtype=np.float32))

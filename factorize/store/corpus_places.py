"""Where the files of a run's corpus are. A manifest names them as they were typed, which holds in one folder alone."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from factorize.errors import FactorizeError
from factorize.store import cache
from factorize.store.manifest import CorpusRecord


def remember_corpus(corpus: CorpusRecord, files: Sequence[Path]) -> None:
    """Note the files' absolute paths in the user's cache."""
    with suppress(FactorizeError):
        cache.write(f"corpora/{corpus.fingerprint}", json.dumps([str(file.absolute()) for file in files]).encode())


def remembered_corpus(corpus: CorpusRecord) -> list[str]:
    return json.loads(cache.read(f"corpora/{corpus.fingerprint}") or "[]")

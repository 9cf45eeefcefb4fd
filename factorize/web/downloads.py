"""Exports as downloads. They hold the corpus's text, so none may stay in the temporary folder when the service ends."""

import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse

from factorize.progress import Progress
from factorize.signals import uninterrupted
from factorize.store.disk import temporary_folder

_CHUNK_BYTES = 1 << 20


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


class Exports:
    """An export has a folder only while it is written. It is sent from a file that has no name."""

    def __init__(self) -> None:
        self._writing, self._is_stopped = threading.Lock(), False

    def stop(self) -> None:
        """End any export that is being written, and wait until its folder is removed."""
        self._is_stopped = True
        with uninterrupted(), self._writing:
            pass

    def _check_stopped(self, _: Progress | None = None) -> None:
        if self._is_stopped:
            raise HTTPException(503, "The service is stopping.")

    def download(self, name: str, write: Callable[..., Path]) -> Response:
        """Return a response with the file that `write(path, progress=...)` makes, or with its folder as a zip."""
        with self._writing:
            self._check_stopped()
            with temporary_folder() as folder:
                path = write(folder / name, progress=self._check_stopped)
                path = Path(shutil.make_archive(str(path), "zip", path)) if path.is_dir() else path
                with path.open("rb") as file:
                    shutil.copyfileobj(file, nameless := TemporaryFile())  # noqa: SIM115 (`_chunks` closes it)
        headers = {"Content-Length": str(nameless.tell()), "Content-Disposition": f'attachment; filename="{path.name}"'}
        return StreamingResponse(_chunks(nameless), headers=headers, media_type="application/octet-stream")

"""An export as one file to download."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send


class Download(FileResponse):
    """A response with the file that `write` makes, or its folder as a zip. It is removed even if the client leaves."""

    def __init__(self, name: str, write: Callable[[Path], Path]) -> None:
        self._folder = TemporaryDirectory(prefix="factorize-")
        try:
            path = write(Path(self._folder.name, name))
            path = Path(shutil.make_archive(str(path), "zip", path)) if path.is_dir() else path
        except BaseException:
            self._folder.cleanup()
            raise
        super().__init__(path, filename=path.name, media_type="application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._folder:
            await super().__call__(scope, receive, send)

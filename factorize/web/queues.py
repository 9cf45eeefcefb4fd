"""Where requests' work runs. Slow work waits in bounded queues of its own, so that it never holds up browsing."""

import asyncio
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException, Request, Response

from factorize.errors import collecting_warnings
from factorize.progress import Progress

WARNINGS = "Factorize-Warnings"
_RETRY_SECONDS, _WATCH_SECONDS = 2, 0.05
_WARNINGS_SENT, _WARNING_BYTES = 4, 800  # proxies refuse a few kB of headers


def as_json(result: Any) -> Response:
    # Given `vars` itself, the encoder would never return to Python, and so never let another thread in.
    content = json.dumps(result, default=lambda part: vars(part), allow_nan=False, separators=(",", ":"))
    return Response(content, media_type="application/json")


def _clipped(warning: str) -> str:
    kept = warning[:_WARNING_BYTES]
    while len(json.dumps(kept)) > _WARNING_BYTES:
        kept = kept[:-10]
    return kept + "…" * (kept != warning)


def answer(work: Callable[[], Any]) -> Response:
    """Do some work and return its result. Warnings go in a header, so that the body is what the command prints."""
    with collecting_warnings() as warnings:
        result = work()
    response = result if isinstance(result, Response) else as_json(result)
    if warnings:
        response.headers[WARNINGS] = json.dumps([_clipped(warning) for warning in warnings[:_WARNINGS_SENT]])
    return response


class _Unwanted(Exception):
    """The client of the running job has gone."""


class WorkQueue:
    """A queue of up to `capacity` jobs. It runs one at a time, always on the same thread.

    If a client goes, its job leaves the queue. A job that has begun ends at its next call of `report`.
    """

    def __init__(self, name: str, capacity: int) -> None:
        self._name, self._capacity, self.jobs = name, capacity, 0
        self._thread, self._is_unwanted = ThreadPoolExecutor(1, name), threading.Event()

    def report(self, _: Progress) -> None:
        """Take the running job's progress."""
        if self._is_unwanted.is_set():
            raise _Unwanted

    def _run(self, work: Callable[[], Any], is_unwanted: threading.Event) -> Response:
        self._is_unwanted = is_unwanted
        return answer(work)

    async def answer(self, request: Request, work: Callable[[], Any]) -> Response:
        if self.jobs >= self._capacity:
            message = f"The {self._name} queue is full, with {self.jobs} requests. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": str(_RETRY_SECONDS)})
        self.jobs += 1
        job = asyncio.wrap_future(self._thread.submit(self._run, work, is_unwanted := threading.Event()))
        try:
            while not (await asyncio.wait([job], timeout=_WATCH_SECONDS))[0]:
                if await request.is_disconnected():
                    return Response(status_code=204)  # nobody reads it
            return job.result()
        except asyncio.CancelledError:  # only the server's shutdown cancels, and it would print a traceback
            raise HTTPException(503, "The service is stopping.") from None
        finally:
            is_unwanted.set()
            job.cancel()
            self.jobs -= 1

"""The explorer under load: contexts for 16 clients, a factor's page in Chromium, and the report's size."""

import json
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Event
from urllib.parse import urlsplit

import numpy as np

import factorize
from benchmarks.timing import run_command, settle, spread
from benchmarks.whole import main_run

_CLIENTS, _SECONDS, _PAGES = 16, 10, 15
_TEXT = "She left the room in a hurry, and he turned left at the old bank by the river. " * 4
# By the browser's own clock, from the start of navigation to the frame that shows the contexts.
_USABLE = """window.usable = new Promise((resolve) => new MutationObserver(() => {
    if (document.querySelector(".beside .context")) requestAnimationFrame(() => resolve(performance.now()));
}).observe(document, { childList: true, subtree: true }));"""


def ask(connection: HTTPConnection, path: str, body: dict | None = None) -> float:
    """Milliseconds. Any error ends the benchmark."""
    started = time.perf_counter()
    connection.request(
        "POST" if body else "GET", f"/api/v1/{path}", body and json.dumps(body), {"Content-Type": "application/json"}
    )
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        sys.exit(f"{path}: {response.status} {content[:200]!r}")
    return 1000 * (time.perf_counter() - started)


@contextmanager
def clients(count: int, address: str, request: Callable[[np.random.Generator], tuple]) -> Iterator[list[float]]:
    """Each asks again as soon as it has its answer, until the block ends. Gives their times."""
    times, stop = [], Event()

    def client(seed: int) -> None:
        connection, rng = HTTPConnection(address), np.random.default_rng(seed)
        while not stop.is_set():
            times.append(ask(connection, *request(rng)))

    with ThreadPoolExecutor(count) as pool:
        jobs = [pool.submit(client, seed) for seed in range(count)]
        try:
            yield times
        finally:
            stop.set()
    for job in jobs:
        job.result()


def page_times(url: str, factors: int) -> np.ndarray:
    """Each in a new profile, so that nothing is cached."""
    from playwright.sync_api import sync_playwright

    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for factor in np.random.default_rng(0).integers(factors, size=_PAGES):
            page = browser.new_page()
            page.add_init_script(_USABLE)
            settle()
            page.goto(f"{url}#/factors/{factor}")
            times.append(page.evaluate("usable"))
            page.close()
    return np.array(times)


def measure(run: factorize.Run, url: str) -> None:
    address, factors = urlsplit(url).netloc, len(run.atoms)

    def contexts(rng: np.random.Generator, as_the_page_asks: str = "&limit=12&shaded=true") -> tuple[str]:
        return (f"factors/{rng.integers(factors)}/contexts?layer={rng.choice(run.layers)}{as_the_page_asks}",)

    def under_load(name: str, meanwhile: Callable[[], object] = lambda: time.sleep(_SECONDS), request=contexts):
        started = time.perf_counter()
        with clients(_CLIENTS, address, request) as times:
            meanwhile()
        rate = len(times) / (time.perf_counter() - started)
        print("{:42}{:7.0f}{:7.0f}{:7.0f}{:8,.0f}".format(name, *np.quantile(times, [0.5, 0.95, 1]), rate))

    print(f"\n{f'{_CLIENTS} clients, in ms':42} median    p95  worst  a second")
    under_load("contexts, from the start")
    under_load("contexts, again")
    under_load("contexts, not shaded", request=lambda rng: contexts(rng, ""))
    under_load("health, for comparison", request=lambda _: ("health",))
    under_load("contexts, while the model loads", lambda: ask(HTTPConnection(address), "inspect", {"text": "It"}))
    with clients(1, address, lambda _: ("inspect", {"text": _TEXT})):
        under_load("contexts, while the model works")
    print("a factor's page, in ms:", spread(page_times(url, factors)))
    with clients(_CLIENTS, address, contexts):
        print(f"the same, beside the {_CLIENTS} clients:", spread(page_times(url, factors)))


def serve(options: Namespace) -> None:
    run = main_run(options)
    command = [sys.executable, "-m", "factorize", "serve", str(run.path), "--port", "0", "--no-token", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            measure(run, json.loads(process.stdout.readline())["url"])
        finally:
            process.terminate()
    shutil.rmtree(run.path / "results" / "map", ignore_errors=True)
    path = Path(options.work, "report.html").absolute()
    cost = run_command("report", run.path, "--out", path, "--overwrite")
    print(f"the report: {path.stat().st_size / 1e6:.1f} MB, made in {cost.seconds:.0f} s with its map")
    print("a factor's page in it, in ms:", spread(page_times(path.as_uri(), len(run.atoms))))

"""The explorer in Firefox, and results in a real Jupyter notebook. They need Firefox and Chromium."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import tiny
from browsing import NASTY, browser, driver, site
from playwright.sync_api import expect

__all__ = ["browser", "driver", "site"]  # fixtures

FIREFOX = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)


@pytest.fixture
def firefox(tmp_path, monkeypatch):
    """Playwright cannot drive a stock Firefox. Mozilla's own client can, and is installed beside the project."""
    assert FIREFOX, "this check needs Firefox"
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "client", "marionette_driver"]
    subprocess.run(install, check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path / "client")
    from marionette_driver.marionette import Marionette

    client = Marionette(bin=FIREFOX, headless=True, port=0, gecko_log=str(tmp_path / "firefox.log"))
    client.start_session()
    client.timeout.implicit = 60
    yield client
    client.cleanup()


def test_every_page_works_in_firefox(firefox, site, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def settled():
        return find("body:not(:has([aria-busy], .loading, [role=alert]))")

    firefox.navigate(site.url)
    find("canvas"), settled(), firefox.execute_script("document.querySelector('canvas').scrollIntoView()")
    mouse = partial(firefox.actions.sequence, "pointer", "mouse", {"pointerType": "mouse"})
    mouse().pointer_move(13, 7, origin=find("canvas")).perform()
    shown = find(".tooltip b").text
    mouse().click().perform()
    assert find("h1").text == shown
    for address, part in [
        ("#/factors?q=bold", "td .label"),
        ("#/factors/3", "summary mark"),
        ("#/text?text=The+king&factor=3", ".bars"),
        ("#/predict?text=The+king", "svg.graph a"),
        ("#/map", "text.name"),
        ("#/table", "input[type=file]"),
        ("#/text?text=The+king&factor=3&head=1-1&seed=0", "main:has(.continuation) .links line"),
    ]:
        firefox.navigate(site.url + address)
        assert find(part) and settled(), address
    firefox.navigate(site.run.report(tmp_path / "report.html").as_uri() + "#/factors")
    assert find("td .label").text == NASTY


@pytest.fixture
def jupyter(tmp_path):
    """Jupyter Notebook is installed beside the project, whose environment stays as it is."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run(
        [tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", "notebook"], check=True, capture_output=True
    )
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "project.pth").write_text("".join(f"{Path(path).resolve()}\n" for path in sys.path))
    (packages / "editable.pth").write_text(f"{Path(__file__).parents[2]}\n")
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--LabApp.news_url=", "--IdentityProvider.token=t"]
    home = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("RUNTIME", "CONFIG", "DATA")}
    home["PATH"] = f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        [tmp_path / "venv/bin/jupyter-notebook", *options], cwd=tmp_path, env=os.environ | home
    ) as server:
        try:
            while not (files := [file for file in tmp_path.glob("RUNTIME/jpserver-*.json") if file.stat().st_size]):
                assert server.poll() is None
                time.sleep(0.2)
            yield json.loads(files[0].read_text())["url"]
        finally:
            server.terminate()


def test_results_show_themselves_in_jupyter_with_text_as_text(browser, copy, jupyter, tmp_path):
    copy.label(3, NASTY)
    tiny.write_reviews(tmp_path / "reviews.csv")
    sources = [
        f"import factorize; run = factorize.open_run({str(copy.path)!r}); run",
        "run.factor(3)",
        "run.top_contexts(3)",
        "run.relate('reviews.csv', 'stars')",
        "run.attribute('$a$ <b> king [MASK] $b$')",
    ]
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": kernel,
        "cells": [cell | {"source": s} for s in sources],
    }
    (tmp_path / "try.ipynb").write_text(json.dumps(notebook))
    page = browser.new_page(viewport={"width": 1300, "height": 3000})
    page.route(lambda url: not url.startswith(jupyter), lambda route: route.abort())
    page.goto(f"{jupyter}notebooks/try.ipynb?token=t")
    expect(page.get_by_text("Python 3 (ipykernel)")).to_be_visible()
    expect(page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")).to_be_attached()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    shown = page.locator(".jp-RenderedHTML")
    expect(shown).to_have_count(len(sources))
    expect(shown.nth(1)).to_contain_text(NASTY)
    expect(shown.nth(3)).to_contain_text("money")
    expect(shown.nth(4)).to_contain_text("$a$ <b> king")
    expect(shown.nth(4).locator("svg circle").first).to_be_visible()
    assert not page.locator(".jp-RenderedHTML mjx-container").count()

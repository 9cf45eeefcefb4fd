"""Fixtures for the tests in real Chromium. A console error or an outside request fails a test."""

import shutil
from types import SimpleNamespace

import pytest
import tiny
from conftest import SMALL
from playwright.sync_api import expect, sync_playwright
from serving import serving

import factorize

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
expect.set_options(timeout=60_000)

NASTY = "</script><b>bold</b> 😀👍🏽 $x$ שלום עולם"
PREFIX = "/user/me/proxy"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def driver():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(driver):
    if not CHROMIUM:
        pytest.skip("the browser's tests need Chromium, which is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    return driver.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture(scope="session")
def site(saved, tmp_path_factory):
    """A byte-level tokenizer, and text in which code points and UTF-16 units part ways from the first character."""
    texts = [f"😀 {word} {part} {word}" for word in tiny.WORDS for part in NASTY.split(" ", 3)]
    run = factorize.create_run(texts=texts, out=tmp_path_factory.mktemp("site"), model=saved("gpt2"), **SMALL)
    run.label(3, NASTY)
    with serving(run, root_path=PREFIX) as client:
        yield SimpleNamespace(run=run, url=f"{client.url}{PREFIX}/")


@pytest.fixture
def visit(browser):
    """Opens an address. Requests to anywhere but under `home` are stopped, and fail the test."""
    faults, contexts = [], {}

    def visit(home, address="", refusals=(), wait=True, **device):
        def route(found):
            if found.request.url.startswith(home):
                return found.continue_()
            faults.append(found.request.url)
            found.abort()

        def on_console(message):
            if message.type == "error" and not any(f"status of {status}" in message.text for status in refusals):
                faults.append(message.text)

        if (key := repr(device)) not in contexts:
            contexts[key] = browser.new_context(**{"viewport": {"width": 1300, "height": 900}, **device})
        page = contexts[key].new_page()
        page.route("**/*", route)
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.goto(home + address)
        return settled(page) if wait else page

    yield visit
    for context in contexts.values():
        context.close()
    assert not faults, faults


def settled(page):
    expect(page.locator("[aria-busy], .loading")).to_have_count(0)
    return page


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))

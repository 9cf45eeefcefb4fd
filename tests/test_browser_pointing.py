"""Pointing at the heat map and the map: at any display scale, by touch and by keyboard; and a phone's table."""

import re

import numpy as np
import pytest
import tiny
from browsing import NASTY, PHONE, browser, driver, settled, visit
from playwright.sync_api import expect

import factorize

__all__ = ["browser", "driver", "visit"]  # fixtures


@pytest.fixture(scope="module")
def wide(saved, tmp_path_factory):
    """A report of so many factors that a column of the heat map is about a pixel wide. Ten of them are dead."""
    folder, atoms = tmp_path_factory.mktemp("wide"), np.random.default_rng(0).standard_normal((900, 32), np.float32)
    atoms[:10] = 0
    np.save(folder / "atoms.npy", atoms)
    with pytest.warns(factorize.FactorizeWarning):
        options = {"texts": tiny.passages(100), "model": saved("bert"), "sparsity": 8, "contexts": 2}
        run = factorize.import_dictionary(folder / "atoms.npy", out=folder / "run", **options)
    for factor, label in enumerate(["東京の天気と地図", NASTY, "WWWWWWWWWWWWWWWWWWWW"], 20):
        run.label(factor, label)
    return run.report(folder / "report.html", n=1).as_uri()


def shown(page):
    return int(re.search(r"Factor (\d+)", page.locator(".tooltip b").inner_text())[1])


def without_leaving(page):
    """A click then only notes where it leads, in `opened`, so that the next needs no new page."""
    page.evaluate("navigation.onnavigate = (e) => { opened = new URL(e.destination.url).hash; e.preventDefault() }; 0")


@pytest.mark.parametrize("scale", [1, 1.25, 2])
def test_a_click_opens_the_factor_that_is_shown(wide, visit, scale):
    page, opened = visit(wide, device_scale_factor=scale), set()
    page.locator("canvas").scroll_into_view_if_needed()
    box = page.locator("canvas").bounding_box()
    without_leaving(page)
    for share in np.random.default_rng(0).random(30):
        page.mouse.move(x := box["x"] + share * box["width"], y := box["y"] + 40.3)
        factor = shown(page)
        page.mouse.click(x, y)
        assert page.evaluate("opened") == f"#/factors/{factor}"
        opened.add(factor)
    assert len(opened) > 25

    page = visit(wide, "#/map", device_scale_factor=scale)
    without_leaving(page)
    names = page.locator("text.name").evaluate_all(
        "all => all.map((n) => [n.dataset.factor, n.getBoundingClientRect()])"
    )
    assert len(names) > 30 and {"20", "21", "22"} & {factor for factor, _ in names}
    for number, (factor, box) in enumerate(names):
        page.mouse.click(box["x"] + (0.15, 0.5, 0.85)[number % 3] * box["width"], box["y"] + box["height"] / 2)
        assert page.evaluate("opened") == f"#/factors/{factor}"


@pytest.mark.parametrize(("address", "picture", "key"), [("", "canvas", "ArrowRight"), ("#/map", ".map svg", "j")])
def test_a_tap_and_the_keyboard_show_what_hovering_does(wide, visit, address, picture, key):
    page = visit(wide, address, **PHONE)
    page.locator("text.name" if address else picture).first.scroll_into_view_if_needed()
    box = page.locator("text.name" if address else picture).first.bounding_box()
    page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    factor = shown(page)
    assert "factors/" not in page.url
    page.get_by_role("link", name="Open").tap()
    expect(page.locator("h1")).to_have_text(f"Factor {factor}")

    page = visit(wide, address)
    page.locator(picture).first.press(key)
    first = shown(page)
    page.keyboard.press(key)
    factor = shown(page)
    assert factor != first
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"Factor {factor}")


def test_a_phone_shows_density_and_the_sorted_column_and_no_page_is_too_wide(wide, visit):
    page = visit(wide, "#/factors?sort=-density", **PHONE)
    expect(page.get_by_role("button", name="density")).to_be_in_viewport()
    expect(page.get_by_role("button", name="importance")).to_be_hidden()
    page.get_by_label("Sort by").select_option("importance")
    expect(page.get_by_role("button", name="importance")).to_be_in_viewport()
    for address in ("", "#/factors", "#/factors/21", "#/map", "#/findings"):
        page.goto(wide + address)
        assert settled(page).evaluate("document.documentElement.scrollWidth") <= 390, address


def test_a_dead_factor_says_so_everywhere(wide, visit):
    page = visit(wide)
    page.get_by_role("link", name=re.compile(r"\d+ dead")).click()
    page.get_by_role("link", name="3", exact=True).click()
    expect(page.locator(".facts").first).to_contain_text("dead")
    expect(settled(page).get_by_text("It does not fire at layer 0.").first).to_be_visible()
    assert not page.get_by_role("alert").count()


def test_back_returns_to_the_place_that_was_left(wide, visit):
    page = visit(wide, "#/factors")
    (link := page.locator("a.factor").nth(45)).scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    expect(page.locator("h1")).to_be_visible()
    assert page.evaluate("scrollY") == 0 < top
    page.go_back()
    page.wait_for_function(f"() => Math.abs(scrollY - {top}) < 2")


def test_a_pinch_zooms_the_map_and_two_layers_need_no_key(wide, visit):
    page = visit(wide, "#/map", **PHONE)
    touch = page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", None)):
        points = [{"x": 195 + side * apart, "y": 450, "id": at} for at, side in enumerate((-1, 1)) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(page).to_have_url(re.compile(r"#/map\?.*zoom=3\.00"))
    page = visit(wide, "#/factors/30?layers=0", **PHONE)
    for name in ("Add layers", "2"):
        page.get_by_role("button", name=name, exact=True).tap()
    expect(page).to_have_url(re.compile("layers=0,2$"))
    expect(page.locator("#bar").get_by_text("report", exact=True)).to_be_visible()

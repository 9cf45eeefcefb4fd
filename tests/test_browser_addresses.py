"""The address is the view: a link, a reload and Back all show the same thing. And every search finds the same."""

import re

import tiny
from browsing import browser, card, driver, settled, site, visit
from playwright.sync_api import expect
from serving import serving

__all__ = ["browser", "driver", "site", "visit"]  # fixtures


def test_the_steering_text_stays_in_the_address_and_no_draft_hides_a_links_text(site, visit):
    first = f"{site.url}#/text?text=The+king&factor=3&layer=1"
    page = visit(site.url, first.removeprefix(site.url))
    page.get_by_label("Text to steer").fill("my own words")
    page.get_by_role("gridcell").nth(5).click()
    expect(visit(site.url, settled(page).url.removeprefix(site.url)).get_by_label("Text to steer")).to_have_value(
        "my own words"
    )
    page.get_by_label("Text", exact=True).fill("a draft")
    page.goto(f"{first}&prompt=their+words")
    expect(page.get_by_label("Text to steer")).to_have_value("their words")
    expect(page.get_by_label("Text", exact=True)).to_have_value("The king")
    page.go_back()
    expect(page.get_by_label("Text", exact=True)).to_have_value("a draft")
    for name in ("Studies", "Try a text"):
        page.get_by_role("link", name=name).click()
        expect(page).to_have_title(re.compile(name))
    expect(page.get_by_label("Text", exact=True)).to_have_value("a draft")
    expect(page.get_by_text("until you press Inspect")).to_be_visible()


def test_back_shows_a_generated_pair_and_a_graph_without_asking_again(site, visit):
    page, asked = visit(site.url, "#/text?text=The+king&factor=3&layer=1&token=3&add=2"), []
    for _ in range(2):
        page.get_by_role("button", name="Generate").click()
    pair = settled(page).locator(".continuation").all_text_contents()
    assert pair[1] == (site.run.steer(3, "The king", add=2, layer=1, generate=40, seed=1).generation.steered.strip())
    expect(visit(site.url, page.url.removeprefix(site.url)).locator(".continuation")).to_have_text(pair)
    page.goto(f"{site.url}#/predict?text=The+king")
    page.locator("svg.graph a circle").first.click()
    expect(page.locator("h1")).to_contain_text("Factor")
    page.on("request", lambda request: asked.append(request.url))
    page.go_back()
    expect(page.locator("svg.graph").first).to_be_visible()
    page.go_back()
    expect(page.locator(".continuation")).to_have_text(pair)
    assert not any("attribute" in url or "steer" in url for url in asked)


def test_back_returns_to_page_two_of_a_search_its_focused_row_and_an_opened_family(tiered, visit, monkeypatch):
    parent = max(tiered.factors(tier=0), key=lambda factor: len(factor.children))
    monkeypatch.setattr("factorize.explorer.browsing.phrase_factors", lambda *_: tiered.factors())
    with serving(tiered) as client:
        page = visit(client.url, "/#/factors?q=zz")
        page.get_by_role("button", name="Next").click()
        number = (row := page.locator("tbody tr").nth(3)).locator("a").inner_text()
        row.locator("td").nth(1).click()
        expect(page.locator("h1")).to_have_text(f"Factor {number}")
        page.go_back()
        expect(page.get_by_text("page 2 of 2")).to_be_visible()
        expect(page.locator("a:focus")).to_have_text(number)

        monkeypatch.setattr(client.served.run, "factor", many_children(client.served.run.factor, parent.factor))
        page.goto(f"{client.url}/#/factors/{parent.factor}")
        card(page, "Top contexts").locator("summary").nth(1).click()
        card(page, "Family").get_by_role("button", name="Show all").click()
        card(page, "Family").get_by_role("link", name="63").click()
        expect(page.locator("h1")).to_have_text("Factor 63")
        page.go_back()
        expect(card(page, "Family").get_by_role("link", name="63")).to_be_focused()
        expect(page.locator(".window")).to_have_count(1)
        settled(page).close()


def many_children(factor, parent):
    return lambda number: {**vars(factor(number)), "children": [*range(50, 64)]} if number == parent else factor(number)


def held_by_a_report(run):
    """Return, for each whole word, the factors that have it among the contexts of a report."""
    found = {}
    for factor in run.factors():
        for own in (c for at in run.layers for c in run.top_contexts(factor, at, 10 if at == factor.peak_layer else 3)):
            found.setdefault(own.text[own.start : own.end].lower(), set()).add(own.factor)
    return {word: found[word] for word in tiny.WORDS if word in found and len(word) > 3}


def test_the_table_the_map_and_a_report_find_the_same_and_open_at_the_word(copy, visit, tmp_path):
    def named(word):
        return {own.factor for own in copy.factors() if any(top.lower().startswith(word) for top in own.top_words)}

    word, expected = next((word, own) for word, own in held_by_a_report(copy).items() if own - named(word))
    best, factor = copy.factors(word=word)[0], copy.factor(min(expected - named(word)))
    with serving(copy) as client:
        page = visit(client.url, "/#/factors?sort=-density")
        page.get_by_label("Search factors").fill(word)
        expect(settled(page).locator("a.factor").first).to_have_text(str(best.factor))
        count = int(page.get_by_role("status").inner_text().split()[0])
        page.get_by_role("link", name=str(factor.factor), exact=True).click()
        expect(card(page, "Top contexts").locator("mark").first).to_have_text(re.compile(word, re.IGNORECASE))
        page.goto(f"{client.url}/#/map?q={word}")
        expect(page.locator("g:not(.faded) > .atom")).to_have_count(count)
        settled(page).close()

    page = visit(copy.report(tmp_path / "report.html").as_uri(), f"#/factors?q={word}")
    assert {*map(int, page.locator("a.factor").all_inner_texts())} == expected | named(word)

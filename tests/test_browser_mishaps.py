"""The explorer when things go wrong: it says so, it recovers, and it loses nothing that was typed."""

import csv
import io
import time
import zipfile

import numpy as np
import pytest
import tiny
from browsing import PREFIX, browser, card, driver, settled, site, visit
from conftest import leading
from playwright.sync_api import expect
from serving import proxying, serving

from factorize.progress import Progress, silent
from factorize.questions.find.finder import Finder
from factorize.questions.find.vectors import cached_vectors

__all__ = ["browser", "driver", "site", "visit"]  # fixtures


@pytest.fixture
def proxy(copy):
    with serving(copy, root_path=PREFIX) as client, proxying(client, PREFIX) as found:
        found.served = client.served
        yield found


@pytest.mark.parametrize(
    ("address", "failing"),
    [("", "api/v1/factors"), ("", "overview"), ("#/factors/5", "distribution"), ("#/map", "map"), ("", "about")],
)
def test_try_again_works_once_the_service_is_back(proxy, visit, address, failing):
    proxy.failing = failing
    page = visit(proxy.url, address, refusals=[502])
    expect(page.get_by_role("alert").first).to_contain_text("502")
    proxy.failing = None
    page.get_by_role("button", name="Try again").first.click()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(settled(page).get_by_role("alert")).to_have_count(0)
    expect(page.locator("canvas, .bin, .atom").first).to_be_attached()


def test_a_failed_search_is_no_answer_and_a_full_queue_can_be_waited_out(proxy, visit):
    proxy.failing = "nearest"
    page = visit(proxy.url, "#/text?text=The+king", refusals=[502, 429])
    expect(card(page, "Nearest contexts").get_by_role("alert")).to_contain_text("The search has failed.")
    proxy.failing, proxy.served.model.jobs = None, 16
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_contain_text("queue is full")
    proxy.served.model.jobs = 0
    page.get_by_role("button", name="Try again").click()
    expect(card(page, "Nearest contexts").locator(".value")).to_have_count(8)
    proxy.failing = "words"
    page.goto(f"{proxy.url}#/factors?q=king")
    expect(page.get_by_role("alert")).to_contain_text("The search is not complete.")


def test_a_slow_answer_does_not_replace_a_later_page(proxy, visit):
    page, proxy.slow = visit(proxy.url, "#/studies"), "factors/5?"
    page.goto(f"{proxy.url}#/factors/5")
    expect(page.get_by_text("Loading…")).to_be_visible()
    page.goto(f"{proxy.url}#/factors/6")
    expect(page.locator("h1")).to_have_text("Factor 6")
    with page.expect_response(lambda response: "factors/5/contexts" in response.url):
        proxy.go_on.set()
    expect(settled(page).locator("h1")).to_have_text("Factor 6")


def test_a_label_outlives_a_failed_save_and_going_back(proxy, visit, copy):
    page = visit(proxy.url, "#/factors/6", refusals=[502])
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("Factor 7")
    settled(page).get_by_label("Label").fill("half a na")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Factor 6")
    page.go_forward()
    expect(page.get_by_label("Label")).to_have_value("half a na")
    assert copy.factor(7).label is None
    proxy.failing = "7/label"
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Not saved.")
    proxy.failing = None
    page.reload()
    settled(page).get_by_label("Label").press("Enter")
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    assert copy.factor(7).label == "half a na"


def test_the_steering_text_outlives_its_page_and_a_silent_factor_is_explained(site, visit):
    firing = {entry.factor for token in site.run.inspect("The king", layer=1) for entry in token.factors}
    page = visit(site.url, f"#/text?text=The+king&layer=1&token=3&factor={min({*range(64)} - firing)}")
    expect(card(page, "Steer factor")).to_contain_text("nothing to scale")
    page.get_by_label("Text to steer").fill("my own words")
    page.get_by_role("link", name="Studies").click()
    page.get_by_role("link", name="Try a text").click()
    expect(page.get_by_label("Text to steer")).to_have_value("my own words")
    page.get_by_role("button", name="Take the text from the grid").click()
    page.get_by_role("button", name=f"Follow factor {leading(site.run, 'The king', 'king', 1)}", exact=True).click()
    expect(settled(page).get_by_text("nothing to scale")).to_be_hidden()
    assert "--" not in page.locator("main").inner_text()


def test_a_long_text_says_how_it_is_cut_and_messages_name_the_pages_controls(site, visit):
    page, text = visit(site.url, "#/text"), "the king left the city " * 100
    page.get_by_label("Text", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".warning").first).to_contain_text("2,300 characters, and only the first 2,000")
    expect(page.locator(".warning").nth(1)).to_contain_text("cut into parts")
    expect(page.get_by_label("Text", exact=True)).to_have_value(text)
    page = visit(site.url, "#/predict?text=The+king&instead=The+king", refusals=[422])
    expect(page.get_by_role("alert")).to_contain_text("and “Compare with” are the same")
    page = visit(site.url, f"#/predict?text=The+king&against={'a' * 1001}", refusals=[422])
    expect(page.get_by_role("alert")).to_contain_text("“Against” is over 1,000 characters long.")


def test_a_filtered_table_exports_its_rows_and_escape_keeps_box_and_rows_alike(copy, visit):
    copy.evaluate(layers=[1, 3], loss_tokens=0)
    with serving(copy) as client:
        page = visit(client.url, "/")
        expect(card(page, "Quality").locator("th").first).to_have_text("layers 1, 3")
        page.get_by_label("Find a factor").fill("king")
        page.keyboard.press("Enter")
        page.get_by_label("Search factors").press("Escape")
        expect(settled(page).get_by_label("Search factors")).to_have_value("king")
        rows = sorted(map(int, page.locator("a.factor").all_inner_texts()))
        with page.expect_download() as download:
            page.get_by_role("button", name="csv").click()
        table = zipfile.ZipFile(download.value.path()).read("factors.csv").decode()
        assert [int(row["factor"]) for row in csv.DictReader(io.StringIO(table))] == rows and 0 < len(rows) < 50
        page.close()


def test_a_search_finds_an_expression_with_full_stops(make_run, visit):
    texts = [
        f"{text} The U.S. left." if at % 3 else f"{text} The s went." for at, text in enumerate(tiny.sentences(150))
    ]
    run = make_run(texts=texts)
    contexts = (context for factor in range(64) for context in run.top_contexts(factor, run.layers, 12))
    expected = {str(c.factor) for c in contexts if c.text[c.start : c.end] in ("U", "S")}
    with serving(run) as client:
        assert {str(factor["factor"]) for factor in client.get("/explorer/words", words="U.S.").json()} == expected
        page = visit(client.url, "/#/factors?q=U.S.")
        listed = page.locator("a.factor").all_inner_texts()
        assert set(listed[:3]) < expected <= set(listed)
        page.close()


def test_a_model_without_a_head_is_not_offered_steering_and_cells_have_names(runs, visit):
    run = runs("t5")
    factor = run.factor(leading(run, "the king", "the", 2))
    with serving(run) as client:
        page = visit(client.url, f"/#/text?text=the+king&factor={factor.factor}")
        expect(card(page, "Nearest contexts").locator(".value").first).to_be_visible()
        assert "steer" not in page.locator("main").inner_text().lower()
        page.get_by_role("button", name="Stop following").click()
        expect(page.get_by_role("gridcell").nth(2)).to_have_text(factor.top_words[0])
        page.close()


def test_a_failed_save_is_told_on_the_next_page(proxy, visit, copy):
    page = visit(proxy.url, "#/factors/6", refusals=[502])
    proxy.slow = proxy.failing = "6/label"
    page.get_by_label("Label").fill("a name")
    page.keyboard.press("Enter")
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("Factor 7")
    proxy.go_on.set()
    expect(page.get_by_role("alert")).to_contain_text("The label of factor 6 is not saved.")
    page.get_by_role("link", name="factor 6").click()
    expect(page.get_by_label("Label")).to_have_value("a name")


def test_a_label_that_is_typed_before_its_page_has_come_runs_no_shortcut(proxy, visit, copy):
    page, proxy.slow = visit(proxy.url, "#/studies"), "factors/5?"
    page.goto(f"{proxy.url}#/factors/5")
    expect(page.get_by_text("Loading…")).to_be_visible()
    page.keyboard.type("emost of it")
    page.keyboard.press("Enter")
    proxy.go_on.set()
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    assert copy.factor(5).label == "most of it" and page.url.endswith("#/factors/5")


def test_outdated_searches_end_on_the_server_and_none_says_that_nothing_matches(copy, visit, monkeypatch):
    begun, ended = [], []

    def endless(finder, query, report):
        begun.append(query)
        try:
            while True:
                report(Progress("embed"))
                time.sleep(0.01)
        finally:
            ended.append(query)

    monkeypatch.setattr(Finder, "scores", endless)
    queries = ["zqzqzqzqzq"[:length] for length in range(2, 10)]  # more than a browser has connections
    with serving(copy) as client:
        page = visit(client.url, "/#/factors")
        for query in queries:
            page.get_by_label("Search factors").fill(query)
            while query not in begun:
                page.wait_for_timeout(20)
            assert "No factor matches" not in page.locator("main").inner_text()
        page.goto(f"{client.url}/#/text?text=the+king")
        expect(card(page, "Nearest contexts").locator(".value")).to_have_count(8)
        assert begun == ended == queries
        page.close()


def test_a_cancelled_search_keeps_the_vectors_that_it_has_made(tmp_path):
    def embedder(texts):
        embedded.extend(texts)
        return np.array([[int(text), 1] for text in texts]).reshape(-1, 2)

    def cancel(_):
        raise KeyboardInterrupt

    embedder.key, embedder.width, embedded, texts = str(tmp_path), 2, [], [*map(str, range(1000, 0, -1))]
    with pytest.raises(KeyboardInterrupt):
        cached_vectors(embedder, texts, "", cancel)
    assert 0 < len(embedded) < 1000
    assert cached_vectors(embedder, texts, "", silent)[:, 0].tolist() == [*map(int, texts)] and len(embedded) == 1000


def test_a_proxy_may_hide_the_last_slash_and_its_failure_is_no_wrong_token(run, visit):
    with serving(run, token="secret") as client, proxying(client, PREFIX) as proxy:
        page = visit(proxy.url.partition(PREFIX)[0], f"{PREFIX}#/factors/5", refusals=[401, 502])
        page.get_by_label("Token").fill("secret")
        assert page.url == f"{proxy.url}#/factors/5"
        proxy.failing = "/"
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("502")
        proxy.failing = None
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("h1")).to_have_text("Factor 5")
        settled(page).close()


def test_a_token_never_stays_in_the_address(run, visit):
    with serving(run, token="secret", root_path=PREFIX) as client, proxying(client, PREFIX) as proxy:
        page = visit(proxy.url, "#/factors/5", refusals=[401])
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That is not the token.")).to_be_visible()
        assert page.url == f"{proxy.url}#/factors/5"
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Factor 5")
        assert settled(page).url == f"{proxy.url}#/factors/5"
        page.close()


def test_the_printed_address_opens_one_server_alone_and_no_request_or_cookie_holds_its_token(run, visit):
    with serving(run, token="first") as one, serving(run, token="second") as other:
        page, sent = (
            visit(
                "http://127.0.0.1:", wait=False, address=f"{one.url.rsplit(':')[-1]}/explorer/icon.svg", refusals=[401]
            ),
            [],
        )
        page.on("request", lambda request: sent.append((request.url, repr(request.headers))))
        page.goto(f"{one.url}/#token=first")
        page.get_by_role("link", name="Factors", exact=True).click()
        with page.expect_download() as download:
            page.get_by_role("button", name="npz").click()
        assert np.array_equal(np.load(download.value.path())["atoms"], run.atoms) and "first" not in page.url
        page.goto(other.url)
        expect(page.get_by_label("Token")).to_be_visible()
        page.goto(f"{other.url}/#token=second")  # only what follows the # has changed
        expect(page.get_by_role("heading", name="Start here")).to_be_visible()
        page.goto(f"{one.url}/#/factors/5")
        expect(settled(page).locator("h1")).to_have_text("Factor 5")
        assert not page.context.cookies() and not any("first" in url or "second" in url for url, _ in sent)
        assert not any("first" in headers for url, headers in sent if url.startswith(other.url))
        page.close()

"""The explorer, the report and a notebook's HTML in real Chromium."""

import re

import pytest
import tiny
from browsing import NASTY, PREFIX, browser, card, driver, settled, site, visit
from conftest import leading
from playwright.sync_api import expect
from serving import serving

import factorize
from factorize.factors.descriptions import LLM_DESCRIPTIONS, Description

__all__ = ["browser", "driver", "site", "visit"]  # fixtures


def marked(context):
    piece = context.text[context.start : context.end]
    return piece.strip() or piece


def expect_contexts(page, contexts):
    marks = card(page, "Top contexts").locator("summary")
    expect(marks).to_have_count(len(contexts))
    assert ["".join(row.locator("mark").all_text_contents()) for row in marks.all()] == [*map(marked, contexts)]


def firing_on(run, piece):
    """A factor with a top context on that piece."""
    found = (c for factor in range(64) for c in run.top_contexts(factor, run.layers, 3))
    return next(context for context in found if piece in marked(context))


def test_the_overview_measures_quality_and_leads_to_a_factor(site, visit):
    page = visit(site.url)
    expect(page.locator(".tiles")).to_contain_text(f"{site.run.info().tokens:,} tokens")
    page.get_by_role("button", name="Measure now").click()
    fvu = f"{site.run.evaluate(loss_tokens=0).pca.fvu:.3f}"
    expect(card(page, "Quality")).to_contain_text(fvu)
    page.reload()
    expect(card(page, "Quality")).to_contain_text(fvu)
    page.locator("canvas").click(position={"x": 1, "y": 9})
    first = min(factor.peak_layer for factor in site.run.factors() if factor.level)
    expect(page.locator(".facts").first).to_contain_text(f"peak at layer {first}")


def test_the_table_sorts_filters_and_searches_by_keyboard_and_survives_reload(site, visit):
    page = visit(site.url)
    page.keyboard.press("f")
    page.get_by_role("button", name="density").click()
    page.get_by_label("Level").select_option("low")
    low = [str(factor.factor) for factor in sorted(site.run.factors("low"), key=lambda factor: -factor.density)]
    page.reload()
    expect(page.locator("a.factor")).to_have_text(low[:50])
    page.get_by_label("Level").select_option("labelled")
    page.get_by_label("Level").blur()
    page.keyboard.press("/")
    page.keyboard.type("<B>bold")
    expect(page.locator("td .label")).to_have_text([NASTY])
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Label")).to_have_value(NASTY)
    page.go_back()
    expect(page.get_by_label("Search factors")).to_have_value("<B>bold")
    expect(page.locator("a.factor")).to_be_focused()


def test_a_search_typed_before_the_table_appears_is_kept_and_leads_to_the_layer_of_the_word(site, visit):
    page = visit(site.url, "#/factors/5")
    page.keyboard.type("/money")
    expect(page.get_by_label("Search factors")).to_have_value("money")
    [best, *_] = site.run.factors(word="money")
    expect(page.locator("a.factor").first).to_have_attribute(
        "href", f"#/factors/{best.factor}?layers={best.word_layer}&word=money"
    )


@pytest.mark.parametrize("piece", ["<", "👍", "ש"])
def test_awkward_text_is_text_with_the_right_characters_marked(site, visit, piece):
    context = firing_on(site.run, piece)
    page = visit(site.url, f"#/factors/{context.factor}?layers={context.layer}")
    contexts = site.run.top_contexts(context.factor, context.layer, 12)
    expect_contexts(page, contexts)
    card(page, "Top contexts").locator("summary").nth(contexts.index(context)).click()
    expect(page.locator(".window")).to_have_text(context.text)
    before = page.locator(".window mark").first.evaluate(
        "mark => { const range = new Range(); range.setStart(mark.parentNode, 0); range.setEndBefore(mark); "
        "return range.toString(); }"
    )
    assert before == context.text[: context.text.index(marked(context), context.start)]
    expect(page.locator("main b, main script")).to_have_count(0)


def test_a_factor_picks_layers_by_curve_and_key_and_weighs_a_context(site, visit):
    page = visit(site.url, "#/factors/5")
    page.locator("[data-layer='1']").click()
    expect_contexts(settled(page), site.run.top_contexts(5, 1, n=12))
    page.keyboard.press("Shift+ArrowRight")
    page.reload()
    expect_contexts(page, site.run.top_contexts(5, [1, 2], n=12))
    near = [str(factor.factor) for factor in site.run.neighbors(5, n=8).direction]
    expect(card(page, "Near in direction").locator("a.factor")).to_have_text(near)
    card(page, "All the way down").locator("summary").first.click()
    page.get_by_role("button", name="Weigh the tokens").click()
    expect(page.locator(".opened")).to_contain_text("Tokens that raise or lower")
    page.get_by_role("link", name="Try this text").click()
    expect(page.get_by_role("button", name="Follow factor 5", exact=True)).to_have_attribute("aria-pressed", "true")


def test_a_factor_shows_its_family_and_a_sample_of_any_band(tiered, visit, tmp_path):
    parent = max(tiered.factors(tier=0), key=lambda factor: len(factor.children))
    with serving(tiered) as client:
        page = visit(client.url, f"/#/factors/{parent.factor}")
        links = card(page, "Family").locator("a.factor")
        expect(links).to_have_text([str(child) for child in parent.children[:8]])
        page.get_by_label("Lower end").fill("10")
        for seed in (0, 1):
            page.get_by_role("button", name="Draw a sample").click()
            expected = tiered.top_contexts(parent, between=(0.1, 0.5), seed=seed)
            rows = settled(page).locator(".band-sample summary")
            assert ["".join(row.locator("mark").all_text_contents()) for row in rows.all()] == [*map(marked, expected)]
        assert page.url.endswith("low=10&high=50&seed=1") and len(expected) == 10
        page = visit(client.url, "/#/factors?tier=1")
        expect(page.locator("tbody tr")).to_have_count(12)
    report = visit(tiered.report(tmp_path / "report.html").as_uri(), f"#/factors/{parent.children[0]}")
    expect(card(report, "Family").get_by_role("link", name=str(parent.factor), exact=True)).to_be_visible()


def test_descriptions_show_as_text_and_the_search_box_finds_by_meaning(copy, visit, tmp_path):
    best = max(copy.describe(), key=lambda factor: factor.description.score)
    written = Description(NASTY, 0.9, 0.5, "<i>model</i>", 1)
    copy._session.reader.results(LLM_DESCRIPTIONS).add({(other := (best.factor + 1) % 64): {written.by: written}})
    report = copy.report(tmp_path / "report.html").as_uri()
    with serving(copy) as client:
        for home in (f"{client.url}/", report):
            for factor, found in ((best.factor, best.description), (other, written)):
                shown = visit(home, f"#/factors/{factor}").locator(".described")
                for part in (found.text, found.by, f"{found.score:.2f}", f"{found.control:.2f}"):
                    expect(shown).to_contain_text(part)
        page = visit(f"{client.url}/", "#/factors")
        page.get_by_label("Search factors").fill("colours")
        first = page.locator("table.factors tbody tr").first
        expect(first).to_contain_text("by meaning")
        expect(first.locator("a.stop")).to_have_text(str(copy.find("colours")[0].factor))


def test_a_label_is_saved_and_one_from_elsewhere_is_not_lost_silently(copy, visit):
    with serving(copy) as client:
        page = visit(client.url, "/#/factors/7")
        copy.label(7, "theirs")
        page.keyboard.press("e")
        page.keyboard.insert_text(NASTY)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Saved, in place of a label from elsewhere: theirs")
        assert copy.factor(7).label == NASTY
        page.close()


def test_a_text_shows_a_token_its_neighbours_and_steering(site, visit):
    page, text = visit(site.url, "#/text"), "😀 she left the house"
    page.get_by_label("Text", exact=True).fill(text)
    page.keyboard.press("Enter")
    page.get_by_role("row", name="the").first.get_by_role("gridcell").nth(1).click()
    page.keyboard.press("ArrowUp")
    factor = site.run.inspect(text, "left", layer=1)[0].factors[0].factor
    page.get_by_role("button", name=f"Follow factor {factor}", exact=True).click()
    page.get_by_label("add").fill("2")
    page.reload()
    expect(page.get_by_role("heading", name="“left” at layer 1")).to_be_visible()
    scores = [f"{match.score:.2f}" for match in site.run.search(text, "left", layer=1, n=8)]
    expect(card(page, "Nearest contexts").locator(".value")).to_have_text(scores)
    moved = site.run.steer(factor, "😀 she left", add=2, layer=1).divergence
    expect(card(page, "Steer factor")).to_contain_text(f"{moved:.3f} nats")


def test_a_text_shows_any_heads_attention(site, visit):
    text = "😀 <b>she</b> left"
    page = visit(site.url, f"#/text?text={text}&token=1")
    page.get_by_role("button", name="Draw the heads").click()
    page.get_by_label("Layer of the heads").select_option("3")
    page.get_by_role("button", name="3-2").click()
    page.reload()
    drawing = factorize.study("attention", run=site.run, sentence=text, heads="3-2").drawing
    expect(page.locator(".links text.start")).to_have_text([piece.strip() or "␣" for piece in drawing.pieces])
    expect(page.locator(".links line")).to_have_count(len(drawing.heads[0].links))
    expect(page.locator(".links line.chosen")).to_have_count(sum(link[0] == 2 for link in drawing.heads[0].links))


def test_a_factor_shows_the_heads_that_write_it_and_a_report_keeps_them(site, visit, tmp_path):
    factor = int(site.run.importance[:, 2].argmax())
    page = visit(site.url, address := f"#/factors/{factor}?layers=2")
    page.get_by_role("button", name="Trace the heads").click()
    expect(card(page, "What writes it")).to_contain_text("feed-forward 2")
    best = factorize.study("attention", run=site.run, factors=factor, layers=2).factors[0].heads[0]
    for shown in (page, visit(site.run.report(tmp_path / "report.html").as_uri(), address)):
        expect(card(shown, "What writes it")).to_contain_text(f"head {best.layer}-{best.head}")


def test_the_map_finds_a_factor_by_its_label_and_opens_it(site, visit):
    page = visit(site.url, "#/map")
    expect(page.locator(".atom")).to_have_count(sum(bool(factor.level) for factor in site.run.factors()))
    page.get_by_label("Search factors").fill("שלום עולם")
    page.locator("g:not(.faded) > .atom").click(force=True)
    expect(page.get_by_role("heading", name="Factor 3")).to_be_visible()


def test_dark_is_kept_and_wrong_addresses_are_explained(site, visit):
    page = visit(site.url, "#/factors/999?layers=x")
    expect(page.get_by_role("alert")).to_contain_text("no factor 999")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("d")
    page.goto(f"{site.url}?again#/text?text=she&token=9&layer=-1&factor=x")
    expect(page.get_by_role("heading", name="at layer 2")).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_a_shared_link_asks_for_the_token_and_works_without_the_model(run, visit, tmp_path):
    with serving(
        factorize.open_run(run.path, model=tmp_path / "gone"), token="secret", read_only=True, root_path=PREFIX
    ) as client:
        page = visit(client.url, f"{PREFIX}/#/factors/5", refusals=[401, 503])
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        expect_contexts(page, run.top_contexts(5, n=12))
        assert "secret" not in page.url and not page.get_by_label("Label").count()
        page.goto(f"{client.url}{PREFIX}/#/text?text=she")
        expect(page.get_by_role("alert")).to_contain_text("gone")
        page.close()


def test_a_report_opens_offline_with_the_same_views(site, visit, cli, tmp_path):
    path = tmp_path / "report.html"
    assert cli("report", site.run, "--out", path, "--json").json == {"path": str(path)}
    page = visit(path.as_uri())
    expect(page.locator("canvas")).to_be_visible()
    page.keyboard.press("f")
    expect(page.locator("td .label")).to_have_text([NASTY])
    for piece in ("<", "👍", "ש"):
        factor, layer = (context := firing_on(site.run, piece)).factor, context.layer
        page.goto(f"{path.as_uri()}#/factors/{factor}?layers={layer}")
        expect(page.get_by_role("heading", name=f"Factor {factor}")).to_be_visible()
        expect_contexts(
            page, site.run.top_contexts(factor, layer, 10 if layer == site.run.factor(factor).peak_layer else 3)
        )
    page.keyboard.press("m")
    expect(page.locator(".atom").first).to_be_attached()


def test_a_notebook_shows_awkward_text_as_text(site, visit, tmp_path):
    context = firing_on(site.run, "ש")
    found = site.run.explain(leading(site.run, NASTY[:24], "bold", 2), NASTY[:24], "bold", layer=2)
    (path := tmp_path / "cell.html").write_text(
        "<meta charset=utf-8>" + "".join(x._repr_html_() for x in (site.run.factor(3), context, found)), "utf-8"
    )
    factor, line, explanation = visit(path.as_uri()).locator(".mathjax_ignore").all()
    expect(factor).to_contain_text(NASTY)
    expect(line.locator("[style*=underline]")).to_have_text(marked(context))
    expect(explanation.locator("[dir=auto]")).to_have_text(NASTY[:24])


def test_the_explorer_and_a_report_list_a_runs_studies(copy, corpus, visit, tmp_path):
    factorize.study("positions", corpus, run=copy, layers=0)
    with serving(copy) as client:
        for home, start in (
            (client.url, "/#/studies"),
            (copy.report(tmp_path / "r.html", n=1, answers=True).as_uri(), "#/studies"),
        ):
            page = visit(home, start)
            page.get_by_role("link", name="Positions").click()
            page.reload()
            expect(page.get_by_role("img", name="Probes")).not_to_have_js_property("naturalWidth", 0)
            page.locator("a.factor").first.click()
            expect(page.locator(".top-words .chip")).to_have_text("position")
            assert page.url.endswith("?layers=0")
            page.close()


def test_findings_link_to_their_factors_at_their_layer(copy, visit, tmp_path):
    rows = [{**row, "text": f"{row['text']} {NASTY[:20]}"} for row in tiny.reviews()]
    first = copy.relate(rows, "stars", layers=1, out=tmp_path / "findings.html").findings[0]
    expect(visit((tmp_path / "findings.html").as_uri()).locator(".examples").first).to_contain_text(NASTY[:20])
    with serving(copy) as client:
        for home in (client.url + "/", copy.report(tmp_path / "report.html", answers=True).as_uri()):
            page = visit(home, "#/findings")
            page.get_by_role("link", name="What goes with stars").click()
            expect(page.locator(".examples").first.locator("mark", has_text="money").first).to_have_text("money")
            page.locator("a.factor").first.click()
            expect(page.locator("h1")).to_contain_text(f"Factor {first.factor}")
            assert page.url.endswith("layers=1")


def test_a_predictions_graph_opens_its_factors_and_steering_generates(site, visit):
    page = visit(site.url, "#/predict")
    page.get_by_label("Text", exact=True).fill("😀 The <b> king")
    page.get_by_label("Answer").fill("left")
    page.get_by_role("button", name="Explain").click()
    node = site.run.attribute("😀 The <b> king", "left").nodes[0]
    expect(page.locator(".finding")).to_have_text("😀 The <b> king")
    page.locator("svg.graph a circle").first.click()
    expect(page.locator("h1")).to_contain_text(f"Factor {node.factor}")

    page = visit(site.url, "#/text?text=The+king&factor=3&layer=1&token=3&add=2")
    page.get_by_role("button", name="Generate 40 tokens").click()
    expect(page.locator(".continuation")).to_have_count(2)


def test_a_run_of_passages_leads_from_its_topics_to_a_factor_and_codes_a_text(topical, visit):
    first = topical.topics().topics[0]
    with serving(topical) as client:
        page = visit(f"{client.url}/")
        page.get_by_role("navigation").get_by_role("link", name="Topics").click()
        expect(page.locator("main")).to_contain_text(first.name)
        page.locator("main a.factor").first.click()
        expect(card(page, "Top contexts")).to_contain_text(topical.top_contexts(first)[0].text)
        page.keyboard.press("t")
        page.locator("textarea").first.fill(first.examples[0].text)
        page.keyboard.press("Control+Enter")
        expect(page.locator("main a.factor", has_text=re.compile(rf"^{first.factor}$")).first).to_be_visible()

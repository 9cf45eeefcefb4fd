"""Answers in the explorer: the kept ones, those about a reader's own table, and how they fit on a phone."""

import csv
import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from browsing import PHONE, browser, card, driver, settled, visit
from playwright.sync_api import expect
from serving import serving
from test_diff import with_embedding

import factorize
from factorize.questions.diff import views
from factorize.render.elements import as_markup

__all__ = ["browser", "driver", "visit"]  # fixtures

# Returns the words that are broken across lines, and the texts of the cells that do not fit on the screen.
MISFITS = """() => {
  const [found, walker] = [[], document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT)];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest("td")) continue;
    for (const { index, 0: word } of walker.currentNode.data.matchAll(/[\\w.]+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, index);
      range.setEnd(walker.currentNode, index + word.length);
      const boxes = [...range.getClientRects()];
      if (boxes.length > 1 || boxes[0]?.right > 390) found.push(word);
    }
  }
  return found;
}"""


def test_cards_say_what_was_asked_and_a_damaged_one_stays_listed_until_it_is_deleted(copy, visit, cli, tmp_path):
    for seed in range(3):
        copy.relate(tiny.write_reviews(tmp_path / "a.csv", tiny.reviews(seed=seed)), "stars", layers=1)
    factorize.study("attention", run=copy, sentence="The king left.", heads="1-1")
    cut, changed, whole = sorted((copy.path / "results/findings").glob("*.json"))
    cut.write_bytes(cut.read_bytes()[:-40])
    changed.write_text(changed.read_text().replace('"question": "', '"question": "0', 1))
    listed = cli("answers", copy, "--json")
    assert len(listed.json) == 2 and all(f"relate-{file.stem[:8]} is damaged" in listed.err for file in (cut, changed))
    with serving(copy) as client:
        page = visit(client.url, "/#/findings")
        expect(card(page, "A damaged answer")).to_have_count(2)
        for part in ("table: a.csv", "target: stars", "layers: 1", "UTC", whole.stem[:8]):
            expect(card(page, "What goes with stars")).to_contain_text(part)
        for _ in range(3):
            page.get_by_role("button", name="Delete", exact=True).first.click()
            page.get_by_role("button", name="Delete for good").click()
        expect(page.get_by_text("Deleted:")).to_have_count(3)
        page.get_by_role("link", name="Studies").click()
        page.get_by_role("link", name="Attention").click()
        expect(page.locator(".request")).to_contain_text("sentence: The king left.")
        page.close()
    assert [kept.question for kept in copy.answers()] == ["study"] and not cut.exists()


def test_a_damaged_graph_is_replaced_when_it_is_asked_again(copy):
    first = copy.attribute("The [MASK] left.")
    [file] = (copy.path / "results/graphs").glob("*.json")
    file.write_text("{")
    assert copy.attribute("The [MASK] left.").output == first.output == copy.answer(copy.answers()[0]).output


def test_a_table_that_is_given_to_the_page_gets_topics_findings_and_flags(topical, visit, tmp_path, monkeypatch):
    rows = [{"Review": row["text"], "stars": row["stars"], "more": "x" * 900} for row in tiny.topical_rows(400, seed=1)]
    table = tiny.write_reviews(
        tmp_path / "my table [1].csv", rows, delimiter=";"
    )  # It is over the size of other requests.
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    first, kept = topical.topics().topics[0], topical.answers()
    flags = topical.flag(table, factors=first, text_column="Review")
    with serving(topical) as client:
        page = visit(client.url, "/#/table", refusals=[422])
        page.get_by_label("Table", exact=True).set_input_files(table)
        expect(page.get_by_role("alert")).to_contain_text("“Text column”")
        assert "scratch" not in page.locator("main").inner_text()
        page.get_by_label("Text column").fill("Review")
        page.get_by_role("button", name="Ask").click()
        row = page.locator(".topics tr", has=page.get_by_role("link", name=str(first.factor), exact=True))
        expect(row.locator("[data-heading=rows]")).to_have_text(str(flags.flagged))

        page.get_by_role("main").get_by_role("link", name="Findings").click()
        page.get_by_label("Column to explain").fill("stars")
        page.keyboard.press("Enter")
        finding = topical.relate(table, "stars", text_column="Review", keep=False).findings[0]
        expect(page.locator("td", has_text=f"{finding.effect:+#.3g}").first).to_be_visible()
        ticks = {tick.text_content(): float(tick.get_attribute("x")[:-1]) for tick in page.locator("th text").all()}
        other = next(label for label in ticks if label != "0")
        line = page.locator("tr", has=page.get_by_role("link", name=str(finding.factor), exact=True)).first
        drawn = (float(line.locator("circle").get_attribute("cx")[:-1]) - ticks["0"]) / (ticks[other] - ticks["0"])
        assert drawn * float(other) == pytest.approx(finding.effect, abs=0.02)
        assert "scratch" not in page.locator("main").inner_html()

        page.get_by_role("link", name="Flags").click()
        page.get_by_role("main").get_by_label("Factors").fill(str(first.factor))
        page.keyboard.press("Enter")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save as CSV").click()
        saved = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
        assert [own["flagged"].lower() == "true" for own in saved] == [own.flagged for own in flags.rows]
        page.get_by_role("main").get_by_label("Factors").fill("0")
        page.get_by_label("Table", exact=True).set_input_files(tiny.write_reviews(tmp_path / "next.csv", rows))
        expect(page.locator(".finding")).to_contain_text("of next.csv are flagged for factor 0.")
        page.close()
        for name, size, status in (("..", 9, 422), ("a.csv", 50_000_001, 413)):
            query, length = {"action": "columns", "name": name, "options": json.dumps({})}, b"a" * size
            assert client.send("POST", "/explorer/table", params=query, data=length).status_code == status
    assert topical.answers() == kept and not [*scratch.glob("factorize-*")]


def test_a_diff_lists_every_factor_that_it_counts_and_no_other(copy):
    found = copy.diff(with_embedding("the", like="king"), texts=tiny.passages(300, seed=1), layers=0, n=1)
    grew = {own.factor for own in found.factors if own.kind == "grew"}
    page = as_markup(views.answer_page(found, True))
    assert f"Grew: {len(grew)} factor(s)" in page and "The other" in page
    assert {*map(int, re.findall(r"#/factors/(\d+)", page))} == {own.factor for own in found.factors}
    unsure = replace(found, factors=[replace(own, is_reliable=own.kind != "grew") for own in found.factors])
    assert views.verdict(unsure).startswith("0 factors grew") and "Grew" not in as_markup(
        views.answer_page(unsure, True)
    )


def test_no_name_breaks_and_no_figure_is_cut_off_on_a_phone(copy, visit):
    for factor in range(64):
        copy.label(factor, "international telecommunications")
    copy.relate(tiny.reviews(), "stars", layers=1)
    [kept], child = copy.answers(), next(own for own in copy.factors() if own.parents)
    with serving(copy, read_only=True) as client:
        for address in (f"findings?name={kept.id}", f"factors/{child.factor}", "predict?text=The+[MASK]+left."):
            page = visit(client.url, f"/#/{address}", **PHONE)
            expect(page.locator("td", has_text="telecommunications").first).to_be_visible()
            assert settled(page).evaluate(MISFITS) == [], address
            expect(page.get_by_text("read-only")).to_be_in_viewport()
            page.close()


@pytest.mark.parametrize("layers", [13, 31])
def test_the_grid_shows_all_layers_on_a_laptop(layers, make_run, visit):
    model, tokenizer = tiny.make("bert")
    model.config.num_hidden_layers = layers - 1
    run = make_run(texts=tiny.passages(30), model=(type(model)(model.config).eval(), tokenizer))
    with serving(run) as client:
        page = visit(client.url, "/#/text?text=the+king+left", viewport={"width": 1280, "height": 800})
        expect(page.locator(".tokens thead th").last).to_have_text(str(layers - 1))
        expect(page.locator(".tokens thead th").last).to_be_in_viewport(ratio=1)
        settled(page).close()

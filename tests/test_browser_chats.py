"""The page "Try a text" with chats, with another model's mask, and with a classifier."""

import json
import re
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import tiny
import torch
import transformers as hf
from browsing import browser, card, driver, settled, visit
from conftest import SMALL
from playwright.sync_api import expect
from serving import serving
from test_chats import CHATML, CHATS, chat_model, talk, template_ids
from tokenizers import AddedToken

import factorize

__all__ = ["browser", "driver", "visit"]  # fixtures

TURNS = talk("the king", "left", "the city")
PROMPTING = CHATML + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


@pytest.fixture(scope="module", params=[{"roles": ["assistant"]}, {"special_states": True}], ids=str)
def chats(request, tmp_path_factory):
    network, tokenizer = model = chat_model(PROMPTING)
    run = factorize.create_run(texts=CHATS, out=tmp_path_factory.mktemp("chats"), model=model, **SMALL, **request.param)
    with serving(run) as client:
        yield SimpleNamespace(
            run=run, url=f"{client.url}/", network=network, tokenizer=tokenizer, settings=request.param
        )


def address(turns, **more):
    return "#/text?" + urlencode({"turns": json.dumps([[*turn.values()] for turn in turns]), **more})


def test_each_token_of_a_chat_has_its_role_and_its_own_attention(chats, visit):
    tokenizer, ids = chats.tokenizer, template_ids(chats.tokenizer, TURNS)
    chats.network.set_attn_implementation("eager")
    maps = chats.network(torch.tensor([ids]), output_attentions=True).attentions[1][0, 0]
    chats.network.set_attn_implementation("sdpa")
    page = visit(chats.url)
    page.get_by_role("link", name="Try a text or a chat").click()
    for number, turn in enumerate(TURNS, 1):
        page.get_by_role("button", name="Add a turn").click() if number > 1 else None
        page.get_by_label(f"Turn {number}", exact=True).fill(turn["content"])
    for _ in range(2):
        page.get_by_role("button", name="Inspect").click()
    page.get_by_role("button", name="Draw the heads").click()

    text, roles = tokenizer.apply_chat_template(TURNS, tokenize=False), []
    spans = tokenizer(text, return_offsets_mapping=True).offset_mapping
    for turn in TURNS:
        parts = [f"<|im_start|>{turn['role']}\n", turn["content"], "<|im_end|>\n"]
        roles += [
            role
            for part, role in zip(parts, ("template", turn["role"], "template"), strict=True)
            for _ in tokenizer(part).input_ids
        ]
    places = [
        at for at, id in enumerate(ids) if "special_states" in chats.settings or id not in tokenizer.all_special_ids
    ]
    rows = page.locator(".tokens tbody th")
    expect(rows.locator(".role")).to_have_text([roles[at] for at in places])
    for row, place in enumerate(places):
        rows.nth(row).click()
        piece = text[slice(*spans[place])].strip()
        expect(page.locator(".links text.chosen")).to_have_text(piece or re.compile("[␣↵]"))
        expect(page.get_by_role("heading", name="at layer 2").locator(".chip")).to_have_text(roles[place])
        drawn = page.locator(".links line.chosen").evaluate_all(
            "all => all.map(line => +line.getAttribute('stroke-opacity'))"
        )
        assert drawn == pytest.approx([share for share in maps[place].tolist() if share >= 0.01], abs=1e-3)
    settled(page).close()


def test_a_chat_is_steered_and_continued_with_its_template(chats, visit):
    page = visit(chats.url, address(TURNS[:2], factor=3, layer=1, add=2))
    panel = card(page, "Steer factor")
    expect(panel).to_contain_text(f"{chats.run.steer(3, TURNS[:1], add=2, layer=1).divergence:.3f} nats")
    panel.get_by_role("button", name="Generate").click()
    panel.get_by_role("button", name="Add to the chat").last.click()
    steered = chats.run.steer(3, TURNS[:1], add=2, layer=1, generate=40).generation.steered
    expect(panel.get_by_label("Turn 2", exact=True)).to_have_value(re.sub(r"\r\n?", "\n", steered.strip()))

    page.get_by_role("button", name="Remove turn 2").first.click()
    page.get_by_role("button", name="Let the model reply").click()
    plain = chats.run.steer(3, TURNS[:1], add=0, layer=1, generate=80).generation.plain
    expect(page.get_by_label("Turn 2", exact=True).first).to_have_value(re.sub(r"\r\n?", "\n", plain.strip()))

    spelled = chats.tokenizer.apply_chat_template(TURNS[:1], tokenize=False)
    for text, expected in (("the", talk("the")), (spelled, spelled)):  # The template goes around a text once.
        page.goto(f"{chats.url}#/text?{urlencode({'text': text, 'prompt': text, 'factor': 3, 'layer': 1, 'add': 2})}")
        expect(panel).to_contain_text(f"{chats.run.steer(3, expected, add=2, layer=1).divergence:.3f} nats")
    settled(page).close()


def test_robertas_mask_is_one_token_in_either_spelling_and_is_steered(make_run, visit):
    network, tokenizer = tiny.make("roberta")
    tokenizer.add_special_tokens({"mask_token": AddedToken("<mask>", lstrip=True)})
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    run = make_run(model=(network, tokenizer))
    moved = run.steer(3, "the <mask> left", add=2, layer=1).divergence
    with serving(run) as client:
        for text, token in (("the <mask> left", 0), ("the [MASK] left", 0), ("the king left", None)):
            where = {"at": 4} if token is None else {"token": token}
            page = visit(client.url, "/#/text?" + urlencode({"text": text, "factor": 3, "layer": 1, "add": 2, **where}))
            expect(page.get_by_label("Text to steer")).to_have_value("the <mask> left")
            expect(card(page, "Steer factor")).to_contain_text(f"{moved:.3f} nats")
            expect(page.locator(".tokens tbody th", has_text="<mask>")).to_have_count(int(token is not None))
            settled(page).close()


@pytest.mark.filterwarnings("ignore:The erasure leaves")
def test_a_classifier_is_steered_erased_and_explained(saved, make_run, visit):
    torch.manual_seed(0)
    model = hf.AutoModelForSequenceClassification.from_pretrained(saved("bert"), id2label={0: "BAD", 1: "GOOD"})
    run, text = make_run(model=(model.eval(), tiny.wordpiece())), "the king left"
    factor = run.inspect(text, "king", layer=1)[0].factors[0].factor
    with serving(run) as client:
        page = visit(client.url, f"/#/text?text={text}&factor={factor}&layer=1&add=2")
        panel = card(page, "Steer factor")
        expect(panel).to_contain_text(f"{run.steer(factor, text, add=2, layer=1).divergence:.3f} nats")
        assert "GOOD" in panel.inner_text() and "Generate" not in panel.inner_text()
        page.get_by_label("erase it").check()
        page.reload()
        remaining = run.steer(factor, text, erase=True, layer=1).erasure.remaining
        shown = re.search(r"leaves ([\d.]+)%", panel.get_by_text("The erasure leaves").first.inner_text())[1]
        assert float(shown) == pytest.approx(100 * remaining, abs=0.5)
        page.goto(f"{client.url}/#/predict?text={text}&target=good")
        expect(page.locator("h1")).to_contain_text("GOOD")
        settled(page).close()

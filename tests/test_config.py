import json

import pytest
from hypothesis import given, settings, strategies as st

from factorize import FactorizeError
from factorize.config import ABOUT, PRESETS, Settings, gather_settings, parse_settings


def test_settings_as_people_type_them():
    typed = {
        "max-tokens": "1.5M",
        "Disk_Budget": "2 GiB",
        "layers": "4, 0-2",
        "encoding": "UTF8",
        "seed": None,
        "steps": "5,000",
        "factors": "1e3",
    }
    assert parse_settings(typed) == {
        "max_tokens": 1_500_000,
        "steps": 5000,
        "factors": 1000,
        "disk_budget": 2**31,
        "layers": [0, 1, 2, 4],
        "encoding": "utf-8",
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"factor": 3}, "Did you mean 'factors'"),
        ({"factors": 2.5}, "^factors must be a whole number"),
        ({"factors": 10**9}, "to 262,144"),
        ({"steps": True}, "^steps"),
        ({"penalty": "nan"}, "positive"),
        ({"layers": "-1"}, "layer numbers"),
        ({"layers": []}, "layer numbers"),
        ({"disk_budget": "lots"}, "a size"),
        ({"encoding": "rot13"}, "text encoding"),
        ({"sparsity": 4, "penalty": 1}, "not both"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(FactorizeError, match=message):
        parse_settings(given)


def test_flags_go_over_a_file_and_that_over_a_preset(tmp_path):
    (tmp_path / "mine.toml").write_text("\ufefffactors = 100\nseed = 4\nsparsity = 9", "utf-8")
    settings = Settings(**gather_settings("paper", tmp_path / "mine.toml", {"seed": "5"}))
    assert (settings.normalize, settings.factors, settings.seed) == ("none", 100, 5)
    assert (settings.sparsity, settings.penalty) == (9, None)


def test_the_presets():
    presets = {name: Settings(**gather_settings(name, None, {})) for name in PRESETS}
    assert (presets["paper"].normalize, presets["paper"].factors, presets["paper"].penalty) == ("none", 2000, 0.27)
    assert "gpt2" in presets["gpt2"].model and "MiniLM" in presets["demo"].model


def test_a_file_cannot_turn_on_remote_code(tmp_path):
    (tmp_path / "theirs.toml").write_text("trust_remote_code = true")
    with pytest.raises(FactorizeError, match="only if you give it yourself"):
        gather_settings(None, tmp_path / "theirs.toml", {})


TYPED = st.from_regex(r"\A ?-?[0-9]{1,22}([.,_e-][0-9]{1,3}){0,2} ?([kKM]|GB|TiB)? ?\Z")
WORDS = st.sampled_from(["tab", "UTF8", "Center", "top", "bfloat16", "9" * 400, 10**400])
PLAIN = st.one_of(TYPED, WORDS, st.text(), st.integers(), st.floats(), st.booleans(), st.lists(st.integers(0, 9)))


@settings(max_examples=300)
@given(st.sampled_from(sorted(ABOUT)), PLAIN)
def test_a_setting_is_refused_by_name_or_survives_a_manifest_unchanged(name, value):
    try:
        parsed = parse_settings({name: value})
    except FactorizeError as error:
        assert name in str(error) and len(str(error)) < 300
    else:
        assert parse_settings(json.loads(json.dumps(parsed, allow_nan=False))) == parsed

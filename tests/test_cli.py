import io
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import checksums
from rich.cells import cell_len
from rich.console import Console

import factorize
from factorize.cli.parser import make_parser
from factorize.factors.factor import Factor
from factorize.questions.browse.figures import curves_figure
from factorize.render.tables import table_of
from factorize.render.text import in_context, sparkline, words_text

FLAGS = ["--factors", 64, "--sparsity", 6, "--steps", 20]
ENCODING = ["--contexts", 12, "--tol", 1e-3]


def test_run_makes_what_python_makes_and_says_first_what_it_will_take(cli, run, corpus, saved, tmp_path):
    outcome = cli("run", corpus, "--out", tmp_path, "--model", saved("bert"), *FLAGS, *ENCODING, "--json")
    assert {"model", "layers", "factors", "tokens", "penalty"} <= set(outcome.json)
    assert outcome.err.index("Expect about") < outcome.err.index("\ncollect") and "of disk" in outcome.err
    assert checksums(factorize.open_run(tmp_path)) == checksums(run)
    assert "Nothing to do" in cli("run", corpus, "--out", tmp_path).err


def test_the_stages_one_by_one(cli, run, corpus, saved, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert "factorize train" in cli("collect", corpus, "--out", first, "--model", saved("bert")).err
    assert cli("info", first, "--json").json["factors"] is None and "not finished" in cli("info", first).out
    assert "`factorize train" in cli("index", first).err
    for arguments in (["train", first, "--out", second, *FLAGS], ["encode", second, *ENCODING], ["index", second]):
        assert cli(*arguments).status == 0
    assert checksums(factorize.open_run(second)) == checksums(run)


def test_json_has_what_python_returns(cli, run):
    assert cli("factors", run, "--level", "low", "--json").json == [vars(factor) for factor in run.factors("low")]
    found, expected = cli("top", run, 5, "--layer", "0,3", "-n", 2, "--json").json, run.top_contexts(5, [0, 3], 2)
    assert found == [{**vars(context), "source": vars(context.source)} for context in expected] and len(found) == 4
    found = cli("search", run, "She left.", "--word", "left", "--json").json
    assert [match["score"] for match in found] == [match.score for match in run.search("She left.", "left")]


def test_tables_fit_the_terminal_and_mark_the_token(cli, run, monkeypatch):
    context = run.top_contexts(5, 3)[0]
    for width in (60, 80, 160):
        monkeypatch.setenv("COLUMNS", str(width))
        shown = cli("top", run, 5, "--layer", 0, "--layer", 3).out
        assert f"[{context.text[context.start : context.end]}]" in shown
        assert any("layer 0" in line and "layer 3" in line for line in shown.splitlines()) == (width >= 80)
        shown += cli("factors", run, "--word", "left").out + cli("search", run, "--factor", 5).out
        assert "shared factors" in shown and max(map(cell_len, shown.splitlines())) <= width
    assert f"stories.txt:{run.top_contexts(5)[0].source.line}" in cli("top", run, 5).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["top", "RUN", 64], "factors 0 to 63"),
        (["top", "RUN", -1], "factors 0 to 63"),
        (["top", "RUN", 1, "--layer", 9], "layers 0 to 3"),
        (["top", "RUN", 1, "--layer", "x"], "whole numbers"),
        (["top", "RUN", 1, "-n", 0], "at least 1"),
        (["factors", "RUN", "--level", "deep"], "low, mid-high"),
        (["plot", "RUN", "--out", "a.doc"], ".png"),
        (["info", "[red]nowhere"], "[red]nowhere is not a run"),
        (["run", "nothing.txt", "--out", "x", "--preset", "big"], "demo, bert"),
        (["train", "RUN", "--steps", "many"], "--steps must be"),
    ],
)
def test_a_mistake_exits_with_2_and_a_message(cli, run, arguments, message):
    outcome = cli(*(run if argument == "RUN" else argument for argument in arguments))
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_plot_and_export(cli, run, tmp_path):
    assert cli("plot", run, "--out", tmp_path / "all.PNG").status == 0
    assert (tmp_path / "all.PNG").read_bytes().startswith(b"\x89PNG")
    assert [list(line.get_ydata()) for line in run.plot([3, 7]).axes[0].lines] == run.importance[[3, 7]].tolist()
    assert Path(
        cli("export", run, "--format", "csv", "--out", tmp_path / "t", "--json").json["path"], "factors.csv"
    ).exists()


def test_users_text_stays_text(tmp_path):
    text = "\x1b[31m[bold]東京\n\u202e😀 king"
    line = in_context(text, text.index("😀"), text.index("😀") + 1, 60, coloured=True)
    [span] = line.spans
    assert line.plain[span.start : span.end] == "😀" and line.plain.strip() == "\ufffd[31m[bold]東京 \ufffd😀 king"
    figure = curves_figure(
        [Factor(0, "low", 0, [1, 0], 0.1, ["$\\bad{$"], ["bad"], *[None] * 3, False)], [0, 1], "$\\worse{$"
    )
    figure.savefig(tmp_path / "a.png")  # mathtext would raise


def test_the_piece_of_a_word_that_fires_is_marked():
    assert words_text(["Nishapur", "city", "\n"], ["ap", "city", "\n"]).plain == "Nish[ap]ur city '\\n'"


def test_a_sparkline_tells_silence_from_little():
    assert sparkline([0, 0.01, 4, 7]).plain == "·▁▅█"


def test_the_demo(cli, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "factorize.config.read_toml", lambda _: {"model": saved("bert"), "max_tokens": 8000, "factors": 32, "steps": 5}
    )
    outcome = cli("demo", "--out", tmp_path)
    assert outcome.out.count("peak at layer") == 6 and "Try next" in outcome.err


def test_the_example_scripts(corpus, saved, tmp_path, capsys):
    def script(name, *arguments):
        runpy.run_path(str(Path(__file__).parents[1] / "scripts" / name))["main"](*map(str, arguments))
        return capsys.readouterr().out

    assert "256 factors" in script("train.py", corpus, tmp_path / "run", saved("bert"))
    assert "left" in script("query.py", tmp_path / "run", "She left.", "left")
    assert "atoms (256, 32)" in script("export.py", tmp_path / "run", tmp_path / "out")


def test_help_imports_nothing_heavy():
    program = "import sys, runpy; sys.modules.update(numpy=None, torch=None); runpy.run_module('factorize')"
    shown = subprocess.run([sys.executable, "-c", program, "run", "--help"], capture_output=True, text=True)
    assert shown.returncode == 0 and "--sparsity" in shown.stdout


def test_every_public_name_is_there():
    assert all(getattr(factorize, name) is not None for name in factorize.__all__)


def test_the_overview_needs_no_library_and_lists_every_command():
    program = "import sys, runpy; sys.modules.update(typer=None, rich=None); runpy.run_module('factorize')"
    shown = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True, check=True)
    parser = make_parser()
    assert all(f"\n  {name} " in shown.stdout for name in [*parser.commands, *(p.opts[0] for p in parser.params)])


def test_the_shell_completes_commands_and_flags(cli, monkeypatch):
    monkeypatch.setenv("_FACTORIZE_COMPLETE", "complete_bash")
    for typed, expected in [("ver", "verify"), ("export RUN --no-t", "--no-text")]:
        monkeypatch.setenv("COMP_WORDS", f"factorize {typed}")
        monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
        assert cli().out.split() == [expected]


@pytest.mark.parametrize("count", [3, 8, 11, 25])
def test_a_table_never_cuts_a_number_short(count):
    numbers, screen = [f"+{1000 + at}.25" for at in range(count)], Console(width=80, file=io.StringIO())
    screen.print(table_of(["name", *["#random: effect"] * count], [["a long name of a factor " * 4, *numbers]]))
    assert {*numbers} <= {*screen.file.getvalue().split()}

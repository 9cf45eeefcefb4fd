"""A comparison in the terminal and as a figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from rich.console import Console, Group
from rich.table import Column
from rich.text import Text

from factorize.questions.asking import Writers
from factorize.questions.compare.measure import Comparison
from factorize.questions.compare.question import CompareRequest
from factorize.render.console import note
from factorize.render.figures import COLOURS, figure_writers, plain_frame
from factorize.render.tables import Namer, namer, number_column, numbered_name, plain_table
from factorize.render.text import printable
from factorize.session import Session


def comparison_view(console: Console, found: Comparison, ours: Namer, theirs: Namer, count: int) -> Group:
    """Show the shares that recur, and `count` pairs that are evenly spread from the best to the worst."""
    shares = {
        f"by atoms (cosine ≥ {found.threshold:g})": found.recurring,
        f"by activations (correlation ≥ {found.threshold:g}, {found.tokens:,} tokens)": found.recurring_by_activations,
        "by both, with the same match": found.recurring_by_both,
    }
    title = f"Of the {found.factors:,} factors of {found.run}, these recur among the {found.other_factors:,} of "
    lines = [Text.assemble((f"{share:7.1%}", "bold"), f"  {name}") for name, share in shares.items()]
    cells = max(8, (console.width - 34) // 2)
    table = plain_table(number_column("cosine"), number_column("corr."), Column("factor"), Column("its match"))
    ranked = sorted(found.matches, key=lambda pair: -pair.cosine)
    for rank in dict.fromkeys(step * (len(ranked) - 1) // max(count - 1, 1) for step in range(min(count, len(ranked)))):
        pair = ranked[rank]
        names = numbered_name(pair.factor, ours, cells), numbered_name(pair.match, theirs, cells)
        table.add_row(f"{pair.cosine:.2f}", f"{pair.correlation:.2f}", *names)
    heading = Text("Pairs at even steps from the best to the worst", "bold")
    return Group(Text(printable(f"{title}{found.other}:")), *lines, "", heading, table)


def comparison_figure(found: Comparison) -> Figure:
    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    cosines, correlations, best = np.array(
        [(m.cosine, m.correlation, m.activation_correlation) for m in found.matches]
    ).T
    curves = {"by atoms (cosine)": cosines, "by activations (correlation)": best}
    for (name, values), colour in zip(curves.items(), COLOURS, strict=False):
        left.ecdf(values, complementary=True, color=colour, label=name)
    left.set(xlabel="threshold", ylabel="factors that recur", xlim=(0, 1.01), ylim=(0, 1.01))
    left.yaxis.set_major_formatter(PercentFormatter(1))
    left.legend(frameon=False, loc="lower left")
    right.scatter(cosines, correlations, s=5, color=COLOURS[0], alpha=0.4, linewidths=0)
    right.set(xlabel="cosine with its match", ylabel="correlation with that match", xlim=(0, 1.01))
    for axes in (left, right):
        axes.axvline(found.threshold, color="0.5", linestyle=":")
        plain_frame(axes)
    figure.suptitle(printable(f"{found.run} against {found.other}"), x=0.01, ha="left", parse_math=False)
    return figure


def print_compare(screen: Console, session: Session, request: CompareRequest, found: Comparison) -> None:
    screen.print(comparison_view(screen, found, namer(session), namer(request.other), request.n))


def remarks(_: Session, __: Any, found: Comparison) -> None:
    if found.silent:
        note(f"{found.silent:,} factor(s) do not fire on these tokens, so they cannot recur by activations.")


def writers(*_: Any) -> Writers:
    return figure_writers(comparison_figure)

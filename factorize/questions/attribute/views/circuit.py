"""The factors behind a kind of prediction: in the terminal, as a page and as a plot."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from factorize.questions.attribute.result import Circuit
from factorize.render.elements import Element, card, element, factor_link, own_text, table
from factorize.render.figures import COLOURS, plain_frame
from factorize.render.tables import table_of
from factorize.render.text import printable

_CURVE_HEADINGS = ["#first k", "#factors", "#95% interval", "#dimensions", "#random factors"]
_FACTOR_HEADINGS = ["#factor", "name", "#estimate", "#share"]
_QUOTED = 20


def title(found: Circuit) -> str:
    return printable(f"The factors behind {found.examples}")


def verdict(found: Circuit) -> str:
    point = next(point for point in found.curve if point.k == _QUOTED)
    largest = max(found.all_factors, *(max(own.factors, own.dimensions) for own in found.curve))
    return (
        f"At layer {found.layer}, {point.k} factors carry {point.factors:.2f} of the effect on held-out examples, and "
        f"{point.k} dimensions carry {point.dimensions:.2f}. All factors together carry {found.all_factors:.2f}."
        + " A share is above 1 where what is left out works against the answer."
        * (round(largest, 2) > 1)
    )


def _method(found: Circuit) -> str:
    shares = ", ".join(f"{own.share:.2f} ({own.layer})" for own in found.layers)
    choice = f" The share of {_QUOTED} factors there is, with each layer in brackets: {shares}." * (
        len(found.layers) > 1
    )
    return (
        f"{found.ranking:,} examples ranked the factors and chose the layer.{choice} {found.held_out:,} others gave "
        f"the curve; their mean effect is {found.effect:+.2f}."
    )


def _curve_rows(found: Circuit) -> list[list[str]]:
    return [
        [str(p.k), f"{p.factors:.2f}", "{:.2f} to {:.2f}".format(*p.interval), f"{p.dimensions:.2f}", f"{p.random:.2f}"]
        for p in found.curve
    ]


def _factor_rows(found: Circuit) -> list[list[str]]:
    return [[str(own.factor), own.name, f"{own.estimate:+.2f}", f"{own.share:.0%}"] for own in found.factors]


def circuit_view(found: Circuit, count: int) -> RenderableType:
    curve, factors = (
        table_of(_CURVE_HEADINGS, _curve_rows(found)),
        table_of(_FACTOR_HEADINGS, _factor_rows(found)[:count]),
    )
    return Group(Text(title(found), "bold"), Text(_method(found)), "", curve, "", factors, "", Text(verdict(found)))


def circuit_page(found: Circuit, links: bool) -> Element:
    rows = (
        [factor_link(int(factor), found.layer, links), *map(own_text, rest)] for factor, *rest in _factor_rows(found)
    )
    swapped = "The share of the effect when only these are swapped or removed, at every token."
    return element(
        "article.answer",
        element("h1", own_text(title(found))),
        element("p.note", _method(found)),
        element("p.finding", verdict(found)),
        *(
            element("p.warning", f"Left out {count:,} example(s) with {cause}.")
            for cause, count in found.left_out.items()
        ),
        card("Beside baselines", swapped, table(_CURVE_HEADINGS, _curve_rows(found))),
        card("The leading factors", "By their mean estimate on the ranking examples.", table(_FACTOR_HEADINGS, rows)),
    )


def circuit_figure(found: Circuit) -> Any:
    from matplotlib.figure import Figure

    figure, counts = Figure((6, 3.8), layout="constrained"), [point.k for point in found.curve]
    axes = figure.add_subplot(xscale="log", xlabel="first k", ylabel="share of the effect, held out")
    for name, colour, marker in zip(("factors", "dimensions", "random"), COLOURS, "os^", strict=False):
        axes.plot(counts, [getattr(point, name) for point in found.curve], color=colour, marker=marker, label=name)
    low, high = zip(*(point.interval for point in found.curve), strict=True)
    axes.fill_between(counts, low, high, color=COLOURS[0], alpha=0.2)
    axes.set_xticks(counts, map(str, counts))
    axes.set_title(f"{title(found)[:60]}, layer {found.layer}", loc="left", fontsize=10, parse_math=False)
    axes.legend(edgecolor="none")
    plain_frame(axes)
    return figure

"""An evaluation, a comparison and probes, for the terminal."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from factorize.factors.factor import Factor
from factorize.questions.evaluate.result import DENSE, Evaluation, Judged
from factorize.render.tables import factor_name, number_column, plain_table
from factorize.render.text import printable

if TYPE_CHECKING:
    from factorize.questions.compare.comparison import Comparison
    from factorize.questions.probe.measure import LayerProbe, Probe

Name = Callable[[int], Factor | None]  # None for a run that is not encoded yet

# Each figure's header, name and format.
_FIT = [("non-zeros", "l0", ".1f"), ("unexplained", "fvu", ".3f"), ("refitted", "fvu_refit", ".3f")]
_LOSS = [
    ("rise", "loss_rise", ".2f"),
    ("refitted", "loss_rise_refit", ".2f"),
    ("recovered", "loss_recovered", ".0%"),
    ("refitted", "loss_recovered_refit", ".0%"),
]
_FACTORS = [("dead", "dead", "d"), ("dense", "dense", "d"), ("duplicates", "duplicates", "d")]
_FACTORS += [("violation", "worst_violation", ".3f")]
_LABELS_BY_LAYER = 2


def _figure_table(found: Evaluation, figures: list[tuple[str, str, str]]) -> Table:
    """A cell has the dictionary's figure, then PCA's and random atoms'."""
    rows: list[tuple[str, Judged]] = [(str(layer.layer), layer) for layer in found.layers]
    rows += [("all", found)] * (len(rows) > 1)
    table = plain_table(number_column("layer"), *(Column(f" {header}", no_wrap=True) for header, _, _ in figures))
    columns = []
    for _, name, form in figures:
        values = [[getattr(rival, name) for rival in (row, row.pca, row.random)] for _, row in rows]
        cells = [["-" if value is None else format(value, form) for value in row] for row in values]
        widths = [max(map(len, part)) for part in zip(*cells, strict=True)]
        columns.append(
            [
                Text.assemble((f" {ours:>{widths[0]}}", "bold"), (f" {pca:>{widths[1]}} {random:>{widths[2]}}", "dim"))
                for ours, pca, random in cells
            ]
        )
    for (name, _), *row in zip(rows, *columns, strict=True):
        table.add_row(name, *row)
    return table


def evaluation_view(found: Evaluation) -> Group:
    outliers = f", less {found.outliers:,} outlier states" if found.outliers else ""
    parts: list[RenderableType] = [
        f"{found.factors:,} factors on {found.tokens:,} {'held-out' if found.held_out else 'given'} tokens{outliers}.",
        Text.assemble(
            "Each figure is the ", ("dictionary's", "bold"), ", then ", ("PCA's and random atoms'", "dim"), "."
        ),
    ]
    sections = {"Variance": _FIT, f"Factors (dense: on over {DENSE:.0%} of states)": _FACTORS}
    if found.loss is not None:
        sections[f"Loss when spliced in (it is {found.loss:.2f} nats, over {found.predictions:,} predictions)"] = _LOSS
    for title, figures in sections.items():
        parts += ["", Text(title, "bold"), _figure_table(found, figures)]
    return Group(*parts)


def _named(number: int | None, name: Name, cells: int) -> Text:
    factor = None if number is None else name(number)
    return Text.assemble(f"{'-' if number is None else number:>5} ", factor_name(factor, cells) if factor else "")


def comparison_view(console: Console, found: "Comparison", ours: Name, theirs: Name, count: int) -> Group:
    """With `count` pairs, evenly spread from the best to the worst."""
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
        names = _named(pair.factor, ours, cells), _named(pair.match, theirs, cells)
        table.add_row(f"{pair.cosine:.2f}", f"{pair.correlation:.2f}", *names)
    heading = Text("Pairs at even steps from the best to the worst", "bold")
    return Group(Text(printable(f"{title}{found.other}:")), *lines, "", heading, table)


def _probe_table(first: list[Column], rows: list[tuple[list, "LayerProbe"]], name: Name, cells: int) -> Table:
    headers = ("above", "prec.", "recall", "F1 (95% interval)", "1 dim.", "logistic")
    table = plain_table(*first, *map(number_column, headers), Column("factor", no_wrap=True))
    for start, at in rows:
        f1 = Text.assemble((f"{at.f1:.2f}", "bold"), " ({:.2f}-{:.2f})".format(*at.f1_interval))
        own: list[str | Text] = [
            "-" if at.threshold is None else f"{at.threshold:.2f}",
            f"{at.precision:.2f}",
            f"{at.recall:.2f}",
            f1,
        ]
        table.add_row(*start, *own, f"{at.dimension.f1:.2f}", f"{at.logistic.f1:.2f}", _named(at.factor, name, cells))
    return table


def probes_view(console: Console, probes: Sequence["Probe"], name: Name) -> Group:
    """A label or two layer by layer, and more at their best layers."""
    parts: list[RenderableType] = [f"Chosen on {probes[0].train:,} examples, and scored on {probes[0].test:,} others."]
    if len(probes) > _LABELS_BY_LAYER:
        first = [Column("label", no_wrap=True, max_width=14), *map(number_column, ("always", "layer"))]
        rows = [
            ([Text(printable(probe.label)), f"{probe.always.f1:.2f}", str(at.layer)], at)
            for probe in probes
            for at in probe.layers
            if at.layer == probe.best_layer
        ]
        return Group(*parts, "", _probe_table(first, rows, name, max(1, console.width - 97)))
    for probe in probes:
        about = f": {probe.test_positives:,} of {probe.test:,}. The majority answer has F1 {probe.majority.f1:.2f}"
        about += "." if probe.majority.recall else f", and always answering yes {probe.always.f1:.2f}."
        rows = [([f"{'*' * (at.layer == probe.best_layer)}{at.layer}"], at) for at in probe.layers]
        table = _probe_table([number_column("layer")], rows, name, max(1, console.width - 72))
        parts += ["", Text.assemble((printable(probe.label), "bold"), about), table]
    return Group(*parts, Text("* the best layer on the examples that chose", "dim"))

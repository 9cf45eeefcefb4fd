"""`Run`: all that can be asked of a run folder.

Heavy libraries are imported by the methods that need them, so that looking a factor up takes a fraction of a second.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from factorize.api.asking import Asking
from factorize.arguments import Factors, Numbers, check_count, check_strings, check_texts
from factorize.codes.encoded import Encoded, encode_texts
from factorize.codes.pooling import Pooled, check_pool, pool_run
from factorize.config import PathLike
from factorize.display import DisplayedList
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.factors.factor import Factor, describe_factor, highlights
from factorize.factors.labels import Label, clean_label, list_labels, set_labels
from factorize.progress import Report, silent
from factorize.questions.answers import KeptAnswer, delete_answer, find_answer, list_answers
from factorize.questions.asking import check_output
from factorize.render.notebook import run_html
from factorize.session import Session
from factorize.store.codes import stored_outliers

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.figure import Figure
    from scipy.sparse import csr_matrix

    from factorize.dictionary.module import FactorModule
    from factorize.questions.describe.rules import RuleMatch


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _in_one_run(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(run: "Run", *arguments: Any, **keywords: Any) -> Any:
        with run._session.one_run():
            return method(run, *arguments, **keywords)

    return guarded


class Run(Asking):
    """A run folder, opened: one dictionary, its corpus's codes, and every question that can be asked of them.

    `create_run` and `open_run` return one. The model is loaded by the first call that needs it. A `Run` can be used
    wherever a run's path can. It can be pickled, and the copy then opens the same folder.

    If the run is pruned, repaired or finished meanwhile, a `Run` follows that. If its folder comes to hold another run,
    every call raises an error that says so.

    Examples
    --------
    >>> run = factorize.open_run("runs/bert")
    >>> run.top_contexts(run.highlights()[0])
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<Run {self._session.folder.name!r} of {self._session.folder.manifest.model.name}>"

    def _repr_html_(self) -> str:
        return run_html(self.info(), self.highlights() if self._session.folder.is_finished("encode") else [])

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's folder, as an absolute path."""
        return self._session.folder.path

    @property
    def layers(self) -> list[int]:
        """The layers that the run has. Layer 0 is the input of the first block, and layer `l` is block `l`'s output."""
        return list(self._session.reader.layers)

    @property
    def atoms(self) -> np.ndarray:
        """The atoms, as a read-only array (factors, width), in the space of normalised states.

        Each has unit length, unless it was imported with its encoder. Then it has the length that its authors gave it.
        """
        return _read_only(self._session.reader.dictionary.atoms)

    @property
    def mean(self) -> np.ndarray:
        """Each layer's centre, as a read-only array (layers, width). A normalised state is `(state - mean) / scale`."""
        return _read_only(self._session.reader.dictionary.mean)

    @property
    def scale(self) -> np.ndarray:
        """Each layer's scale, as a read-only array (layers, width). A normalised state is `(state - mean) / scale`."""
        return _read_only(self._session.reader.dictionary.scale)

    @property
    def penalty(self) -> float:
        """The lasso's penalty on the sum of a code's activations. A higher one gives fewer non-zeros.

        With the encoder `refit` it is that of the median factor. It is 0 for an imported one, which solves no lasso.
        """
        return self._session.reader.dictionary.penalty

    @property
    def importance(self) -> np.ndarray:
        """The mean of each factor's K largest activations at each layer, as a read-only array (factors, layers)."""
        return _read_only(self._session.reader.table.importance)

    @property
    def thresholds(self) -> np.ndarray:
        """The activation from which each factor is present, as a read-only array (factors,)."""
        return _read_only(self._session.reader.thresholds)

    @documented("Its importance by layer, its density, its top words and its label.", "run.factor(7).top_words")
    def factor(self, factor: SupportsIndex) -> Factor:
        """Describe one factor."""
        return describe_factor(self._session.reader, self._session.factor(factor))

    @documented(
        "The factors, from the first layers to the last.",
        "[factor.top_words for factor in run.highlights(3)]",
        n="How many to pick.",
    )
    def highlights(self, n: int = 7) -> list[Factor]:
        """Pick strong factors from every depth, to look at first."""
        return DisplayedList(highlights(self._session.reader, check_count(n, "n")))

    @documented(
        "The tokens on which the rule predicts that the factor fires.",
        "best = max(run.describe(), key=lambda factor: factor.description.score)",
        '[match.piece for match in run.apply_rule(best, "The king left the city.")]',
        texts="The text, or several.",
    )
    def apply_rule(self, factor: SupportsIndex, texts: str | Iterable[str]) -> list["RuleMatch"]:
        """Run the rule that `describe` found for a factor on new text. This loads the model, for its tokenizer."""
        from factorize.questions.describe.rules import run_rule

        return DisplayedList(run_rule(self._session, self._session.factor(factor), check_texts(texts)))

    @documented(
        "A context manager. The model is steered inside its `with` block.",
        'with run.steering(model, {7: 5.0}, layer=2):\n...     model(**tokenizer("A [MASK].", return_tensors="pt"))',
        model="The run's model, loaded, or the pair (model, tokenizer). Without the tokenizer, only the special "
        "tokens that its config names are known.",
        add="For each factor, how much activation to add.",
        scale="For each factor, what to multiply its activations by. 0 removes it.",
        layer="By default, each factor is changed at the layer at which it is most important.",
        allow_other_model="Whether the model's weights may differ from those of the run's, as after fine-tuning or in "
        "another dtype.",
    )
    def steering(
        self,
        model: Any,
        add: Mapping[Any, float] | None = None,
        *,
        scale: Mapping[Any, float] | None = None,
        layer: int | None = None,
        allow_other_model: bool = False,
    ) -> AbstractContextManager[None]:
        """Steer a model of your own inside a `with` block, such as around its `generate`.

        Every token is changed but outliers and special ones. The hooks act in all threads, and are removed when the
        block ends, also by an error. The run's own calls inside the block are not steered.
        """
        from factorize.questions.steer.hook import steer_users_model

        return steer_users_model(self._session, model, add, scale, layer, allow_other_model)

    @documented("The answers with their ids, requests and times, oldest first.", "run.answers().to_pandas()")
    def answers(self) -> list[KeptAnswer]:
        """List the answers that the run keeps, such as those of `relate` and `diff`."""
        return list_answers(self._session)

    @documented(
        "What its question returned. For a study, it is the study's page.",
        '[run.answer(kept) for kept in run.answers() if kept.question == "relate"]',
    )
    def answer(self, id: str | KeptAnswer) -> Any:
        """Read a kept answer."""
        return find_answer(self._session, id).answer()

    @documented(
        "The answer that was deleted.", '[run.delete_answer(kept) for kept in run.answers() if kept.question == "diff"]'
    )
    def delete_answer(self, id: str | KeptAnswer) -> KeptAnswer:
        """Delete a kept answer."""
        return delete_answer(self._session, id)

    @documented(
        "The factor's number with its new name.",
        'run.label(7, "a verb of leaving")',
        label="The name. None takes the name away.",
    )
    def label(self, factor: SupportsIndex, label: str | None) -> Label:
        """Name a factor. The run keeps the name."""
        check_strings(label=label)
        return set_labels(self._session.reader, {self._session.factor(factor): clean_label(label)})[0]

    @documented("The labels, by factor number.", "{entry.factor: entry.label for entry in run.labels()}")
    def labels(self) -> list[Label]:
        """List the factors that have a name."""
        return DisplayedList(list_labels(self._session.reader))

    @documented(
        "The labels that were read.",
        'run.load_labels(run.save_labels("copy.csv"))',
        path="A CSV or TSV file with the columns `factor` and `label`.",
        encoding="The file's encoding.",
    )
    def load_labels(self, path: PathLike, *, encoding: str = "utf-8") -> list[Label]:
        """Add the labels in a table: all of them, or none if a row is wrong."""
        from factorize.formats.label_table import read_labels

        return DisplayedList(set_labels(self._session.reader, read_labels(self._session.factor, path, encoding)))

    @documented("The file.", 'run.save_labels("labels.csv")', path="A CSV or TSV file.")
    def save_labels(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the labels as a table that `load_labels` reads."""
        from factorize.formats.label_table import write_labels

        return write_labels(self._session.reader, path, overwrite)

    @documented(
        "A row for each row of `tokens()`, and a column for each factor.", "activations = run.codes(2)[:, 7].toarray()"
    )
    def codes(self, layer: int, *, skip_outliers: bool = True) -> "csr_matrix":
        """Read the stored codes of one layer. An outlier's row is empty."""
        from factorize.codes.tables import run_codes

        return run_codes(self._session.reader, self._session.layer(layer), bool(skip_outliers))

    @documented(
        "A boolean mask with an entry for each row of `codes(layer)`.", "ordinary = run.codes(2)[~run.outliers(2)]"
    )
    def outliers(self, layer: int) -> np.ndarray:
        """Find the tokens whose states are far longer than usual. No figure or top list has them."""
        return stored_outliers(self._session.folder, self._session.reader.layout, self._session.layer(layer))

    @documented(
        "A row for each row of `codes(layer)`. `start` and `end` count in the passage that `source` names.",
        'run.tokens()["text"][:5]',
    )
    def tokens(self) -> "pa.Table":
        """List the corpus's tokens."""
        from factorize.codes.tables import run_tokens

        return run_tokens(self._session.reader)

    @documented(
        "A row for each window, with its text and every place where the corpus has it.", 'run.windows()["text"][0]'
    )
    def windows(self) -> "pa.Table":
        """List the corpus's windows, which are the stretches of text that the model saw at once."""
        from factorize.codes.tables import run_windows

        return run_windows(self._session.reader)

    @documented(
        "The codes of each layer, and a table of the tokens.",
        'run.encode(["The king left.", "She saw a bird."]).codes(2)',
        texts="The text, or any number of texts. A chat, as a list of messages, may stand for a text.",
        layers="By default, all the run's layers.",
    )
    def encode(self, texts: str | Iterable[str], layers: Numbers | None = None) -> Encoded:
        """Find the codes of new text. This needs the model."""
        chosen = self._session.layers(layers)
        return encode_texts(self._session.any_coder(), texts, chosen)

    @documented(
        "A sparse row for each passage that the run has any of, in the corpus's order, with its source.",
        "run.pooled(2).matrix.shape",
        layer="The layer.",
        weak="Also count the activations under a factor's threshold, where it is not present.",
    )
    def pooled(self, layer: int, pool: str = "mean", *, skip_outliers: bool = True, weak: bool = False) -> Pooled:
        """Pool the codes of each of the corpus's passages into a row. For new text, use `run.encode(texts).pooled`."""
        layer = self._session.layer(layer)
        return pool_run(self._session.reader, layer, check_pool(pool), bool(skip_outliers), bool(weak))

    @documented(
        "States in the model's own units, of shape (tokens, width).",
        "run.decode(run.codes(2)[:5], 2)",
        codes="Of shape (tokens, factors).",
    )
    def decode(self, codes: Any, layer: int) -> np.ndarray:
        """Find the states that some codes stand for."""
        from factorize.solvers.choice import from_any_library

        layer, codes = (
            self._session.layer(layer),
            codes if hasattr(codes, "tocsr") else np.asarray(from_any_library(codes)),
        )
        if codes.shape[-1:] != (len(self.atoms),):
            raise FactorizeError(f"codes has shape {codes.shape}, but this run has {len(self.atoms)} factors.")
        return self._session.reader.dictionary.decode(codes, layer)

    @documented(
        "A module with `encode`, `decode` and `forward`. Gradients flow through all of them.",
        "module = run.module(2).to(states.device)",
        "codes = module.encode(states)",
    )
    def module(self, layer: int) -> "FactorModule":
        """Make a torch module that turns one layer's states into codes and back. This does not load the model."""
        from factorize.dictionary.module import FactorModule

        return FactorModule(
            self._session.reader.dictionary_on("cpu"), self._session.layer(layer), self._session.own_states
        )

    @documented(
        "The figure.",
        'run.plot([7, 8], "importance.png")',
        factors="Each of these gets a curve. By default, all factors are drawn as a heat map.",
        out="A PNG, SVG or PDF file, which receives the figure.",
    )
    def plot(self, factors: Factors | None = None, out: PathLike | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw importance by layer."""
        from factorize.questions.browse.figures import curves_figure, overview_figure
        from factorize.render.figures import ENDINGS, save_figure

        session = self._session
        path = None if out is None else check_output(out, ENDINGS, overwrite, session.folder)
        if factors is None:
            figure = overview_figure(self.importance, self.highlights(), self.layers, session.model_name)
        else:
            figure = curves_figure([*map(self.factor, session.factors(factors))], self.layers, session.model_name)
        if path:
            save_figure(figure, path)
        return figure

    @documented(
        "The file or folder.",
        'run.export("parquet", "tables", factors=[7, 8])',
        format="`npz`, `safetensors`, `npy`, `hdf5`, `jsonl`, `csv`, `parquet`, `projector`, `saelens` or `run`. By "
        "default, the ending of `out` shows it.",
        out="The file or folder to write.",
        factors="By default, all factors.",
        layers="By default, all layers; for `saelens`, the middle one.",
        n="How many top contexts to write for each factor and layer. By default, all that the run has kept.",
        text="For the format `run`: True keeps the whole corpus, and False none of it. By default, it keeps only the "
        "windows of the exported contexts.",
        codes="Whether the format `run` keeps every token's code. That needs `text=True`.",
        overwrite="Whether an earlier export may be replaced.",
    )
    def export(
        self,
        format: str | None = None,
        out: PathLike | None = None,
        *,
        factors: Factors | None = None,
        layers: Numbers | None = None,
        n: int | None = None,
        text: bool | None = None,
        codes: bool = False,
        skip_outliers: bool = True,
        overwrite: bool = False,
        progress: Report | None = None,
    ) -> Path:
        """Write the run in a format that other tools read."""
        from factorize.formats.export import export_run

        contents = (None if text is None else bool(text)), codes, skip_outliers
        return export_run(self._session, format, out, factors, layers, n, *contents, overwrite, progress or silent)

    @documented(
        "The file.",
        'run.report("report.html")',
        out="A file whose name ends in `.html`.",
        n="How many top contexts each factor gets at its peak layer.",
        text="Whether the corpus's text is in it. Without that, it has no contexts or top words.",
        answers="Whether the run's kept answers and studies are in it. They quote the files that they are about.",
    )
    def report(
        self,
        out: PathLike,
        *,
        n: int = 10,
        text: bool = True,
        answers: bool = False,
        overwrite: bool = False,
        progress: Report | None = None,
    ) -> Path:
        """Write the explorer as one HTML file that opens offline."""
        from factorize.explorer.report import write_report

        return write_report(self._session, out, check_count(n, "n"), text, answers, overwrite, progress or silent)


# Like a question, each of these members looks at the run's manifest before and after its work.
for _name, _member in list(vars(Run).items()):
    if inspect.isfunction(_member) and not _name.startswith("_"):
        setattr(Run, _name, _in_one_run(_member))
    elif isinstance(_member, property) and _member.fget and _name != "path":
        setattr(Run, _name, property(_in_one_run(_member.fget)))


@documented(
    "The run.",
    'run = factorize.open_run("runs/bert")',
    path="A folder, or a name on the Hub such as `user/name`, `user/name@revision` or `hf://user/name`.",
    model="The run's model, if it has moved or never had a name: a name, a folder or a loaded `(model, tokenizer)`.",
    device="`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.",
    trust_remote_code="Whether code that comes with the model may run.",
    device_map="`auto` spreads a large model over the GPUs, main memory and the disk.",
)
def open_run(
    path: PathLike,
    *,
    model: Any = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    device_map: str | None = None,
) -> Run:
    """Open a run. This reads only its manifest, and does not load the model."""
    return Run(Session.open(path, model, device=device, trust_remote_code=trust_remote_code, device_map=device_map))

"""`Run`: all that can be asked of a run folder.

Heavy libraries are imported by the methods that need them, so that looking a factor up takes a fraction of a second.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from factorize.api import meaning, predicting, relating, steering
from factorize.api.arguments import Paths, check_method, check_strings, check_texts, find_position
from factorize.api.freshness import answering_from_one_run
from factorize.api.numbers import (
    Factors,
    Numbers,
    check_band,
    check_contexts,
    check_count,
    check_factor,
    check_layer,
    distinct_numbers,
)
from factorize.codes.encoded import Encoded, encode_texts
from factorize.config import PathLike, parse_settings
from factorize.corpus.words import find_word
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, ModelError, collecting_warnings, warn
from factorize.factors.contexts import Context, top_contexts
from factorize.factors.factor import Factor, describe_factor, highlights, list_factors
from factorize.factors.family import Family, find_family
from factorize.factors.info import RunInfo, describe_run
from factorize.factors.labels import Label, clean_label, list_labels, set_labels
from factorize.model.cutting import Cutter
from factorize.model.source import ModelSource
from factorize.model.text_coder import TextCoder
from factorize.progress import Report, silent
from factorize.questions.browse.distribution import contexts_between
from factorize.questions.explain import explanation
from factorize.questions.explain.methods import DEFAULT_METHOD
from factorize.questions.inspect import inspection
from factorize.questions.levels.measure import DEFAULT_CONTEXTS, FEWEST_CONTEXTS, MeasuredFactor, measure_levels
from factorize.questions.neighbors.nearest import Neighbors, find_neighbors
from factorize.questions.search import matches as search
from factorize.render.notebook import run_html
from factorize.store.codes import stored_outliers
from factorize.store.disk import write_file
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.reader import Reader

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.figure import Figure
    from scipy.sparse import csr_matrix

    from factorize.dictionary.module import FactorModule
    from factorize.questions.compare.comparison import Comparison
    from factorize.questions.evaluate.result import Evaluation
    from factorize.questions.find.finder import Finder
    from factorize.questions.probe.measure import Probe


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@answering_from_one_run("path")
class Run:
    """A run folder, opened: one dictionary, its corpus's codes, and every question that can be asked of them.

    `create_run` and `open_run` return one. The model is loaded by the first call that needs it. A `Run` can be used
    wherever a run's path can. It can be pickled, and the copy then opens the same folder.

    If the run is pruned, mended or finished meanwhile, a `Run` follows that. If its folder comes to hold another run,
    every call raises an error that says so.

    Examples
    --------
    >>> run = factorize.open_run("runs/bert")
    >>> run.top_contexts(run.highlights()[0])
    """

    def __init__(self, folder: Folder, model: ModelSource) -> None:
        self._folder, self._reader, self._model = folder, Reader(folder), model
        self._last_coder: TextCoder | None = None
        self._finder: Finder | None = None

    def __repr__(self) -> str:
        return f"<Run {self._folder.name!r} of {self._folder.manifest.model.name}>"

    def _repr_html_(self) -> str:
        return run_html(self.info(), self.highlights() if self._folder.is_finished("encode") else [])

    def __reduce__(self) -> tuple:
        """A pickle holds the folder's path and what names the model, and opens the run afresh."""
        return _reopened, (self.path, self._folder.name, self._model)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's folder, as an absolute path."""
        return self._folder.path

    @property
    def layers(self) -> list[int]:
        """The layers that the run has. Layer 0 is the input of the first block, and layer `l` is block `l`'s output."""
        return list(self._reader.layers)

    @property
    def atoms(self) -> np.ndarray:
        """The atoms, as a read-only array (factors, width), in the space of normalised states.

        Each has unit length, unless it was imported with its encoder. Then it has the length that its authors gave it.
        """
        return _read_only(self._reader.dictionary.atoms)

    @property
    def mean(self) -> np.ndarray:
        """Each layer's centre, as a read-only array (layers, width). A normalised state is `(state - mean) / scale`."""
        return _read_only(self._reader.dictionary.mean)

    @property
    def scale(self) -> np.ndarray:
        """Each layer's scale, as a read-only array (layers, width). A normalised state is `(state - mean) / scale`."""
        return _read_only(self._reader.dictionary.scale)

    @property
    def penalty(self) -> float:
        """The lasso's penalty on the sum of a code's activations. A higher one gives fewer non-zeros.

        With the encoder `refit` it is that of the median factor. It is 0 for an imported one, which solves no lasso.
        """
        return self._reader.dictionary.penalty

    @property
    def importance(self) -> np.ndarray:
        """The mean of each factor's K largest activations at each layer, as a read-only array (factors, layers)."""
        return _read_only(self._reader.table.importance)

    def info(self) -> RunInfo:
        """Describe the run, whether it is finished or not.

        Returns
        -------
        RunInfo
            Its model, corpus, held-out quality, stages and settings.

        Examples
        --------
        >>> run.info().held_out["fvu"]
        """
        return describe_run(self._folder)

    def factor(self, factor: SupportsIndex) -> Factor:
        """Describe one factor.

        Parameters
        ----------
        factor : int or Factor
            The factor, by its number or as a `Factor`.

        Returns
        -------
        Factor
            Its importance by layer, its density, its top words and its label.

        Examples
        --------
        >>> run.factor(7).top_words
        """
        return describe_factor(self._reader, self._factor(factor))

    def factors(self, level: str | None = None, word: str | None = None, *, tier: int | None = None) -> list[Factor]:
        """List the factors, or those of one level, word or tier.

        Parameters
        ----------
        level : str, optional
            Keep only the factors of this level: `low`, `mid-high`, `mid` or `high`.
        word : str, optional
            Keep only the factors that have this word among their top contexts.
        tier : int, optional
            Keep only the factors of this tier, where 0 is the most general.

        Returns
        -------
        list of Factor
            In order of number; or, for a `word`, strongest first.

        Examples
        --------
        >>> run.factors(word="left")[0].factor
        """
        check_strings(level=level, word=word)
        tier = None if tier is None else check_count(tier, "--tier", 0)
        return DisplayedList(list_factors(self._reader, level, word, tier))

    def family(self, factor: SupportsIndex) -> Family:
        """Describe a factor with the general factors that it fires under, and the specific ones under it.

        Parameters
        ----------
        factor : int or Factor
            The factor, by its number or as a `Factor`.

        Returns
        -------
        Family
            The factor, its parents and its children. Only a run that was trained in tiers has any.

        Examples
        --------
        >>> [(parent.factor, parent.share) for parent in run.family(7).parents]
        """
        return find_family(self._reader, self._factor(factor))

    def highlights(self, n: int = 7) -> list[Factor]:
        """Pick strong factors from every depth, to look at first.

        Parameters
        ----------
        n : int
            How many to pick.

        Returns
        -------
        list of Factor
            From the first layers to the last.

        Examples
        --------
        >>> [factor.top_words for factor in run.highlights(3)]
        """
        return DisplayedList(highlights(self._reader, check_count(n)))

    def top_contexts(
        self,
        factor: SupportsIndex,
        layer: Numbers | None = None,
        n: int = 10,
        *,
        between: tuple[float, float] | None = None,
        seed: int = 0,
        explain: bool = False,
        method: str = DEFAULT_METHOD,
        progress: Report | None = None,
    ) -> list[Context]:
        """Find the tokens of the corpus on which a factor fires most.

        Parameters
        ----------
        factor : int or Factor
            The factor, by its number or as a `Factor`.
        layer : int or list of int, optional
            By default, the layer at which the factor is most important.
        n : int
            How many contexts to give for each layer. If the run has kept fewer, a warning says so.
        between : (float, float), optional
            Two shares of the factor's largest activation at the layer, such as `(0.25, 0.5)`. The contexts are then a
            random sample of those in that band, since the top ones alone flatter a factor.
        seed : int
            It fixes that sample.
        explain : bool
            Whether each context also gets a weight for every token. That needs the model, and the run keeps the
            weights.
        method : str
            How tokens are weighed, as in `explain`.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.

        Returns
        -------
        list of Context
            Best first, one layer after another.

        Examples
        --------
        >>> for context in run.top_contexts(7, n=3):
        ...     print(context.activation, context.text[context.start : context.end])
        """
        factor, chosen = self._factor(factor), check_method(method)
        layers = [self._reader.peak_layer(factor)] if layer is None else self._layers(layer)
        if between is None:
            contexts = top_contexts(self._reader, [(factor, at) for at in layers], check_contexts(self._reader, n))
        else:
            asked = check_band(between), check_count(n), check_count(seed, "--seed", 0)
            contexts = [found for at in layers for found in contexts_between(self._reader, factor, at, *asked)]
        has_top_list = any(self._reader.top_list(at).tokens[factor, 0] >= 0 for at in layers)
        if not has_top_list and any(self.importance[factor, self.layers.index(at)] for at in layers):
            lacking = f"the contexts of factor {factor}" if self._folder.has("text") else "its text"
            warn(f"{self._folder.name} was exported without {lacking}.")
        if explain:
            report = progress or silent
            contexts = [*explanation.explain_contexts(self._reader, lambda: self._coder, contexts, chosen, report)]
        return DisplayedList(contexts)

    describe = meaning.describe
    apply_rule = meaning.apply_rule
    find = meaning.find

    def search(
        self,
        text: str | None = None,
        word: str | None = None,
        *,
        occurrence: int = 1,
        position: int | None = None,
        factors: Factors | None = None,
        layer: int | None = None,
        n: int = 10,
    ) -> list[search.Match]:
        """Find the top contexts that are nearest to a word in a text, or those in which several factors all fire.

        Parameters
        ----------
        text : str, optional
            A text that holds the word to search by.
        word : str, optional
            A whole word of the text, in any letter case. Its first token is meant; brackets choose a later one, as in
            `Nish[ap]ur`.
        occurrence : int
            Which use of that word is meant, counted from 1.
        position : int, optional
            In place of `word`: the offset in the text of one of the token's characters.
        factors : int, Factor or a list of them, optional
            In place of a text: the factors that must all fire.
        layer : int, optional
            By default the middle layer; or, for `factors`, the one where the weakest of them is nearest its own peak.
        n : int
            How many contexts to give.

        Returns
        -------
        list of Match
            Best first.

        Examples
        --------
        >>> run.search("The king left the city.", "left", n=3)
        """
        check_strings(text=text, word=word)
        self._folder.require("index")
        layer, n = None if layer is None else self._layer(layer), check_count(n)
        has_token = word is not None or position is not None
        if factors is not None and text is None and not has_token:
            return DisplayedList(search.firing_together(self._reader, self._factors(factors), layer, n))
        if factors is not None or text is None or not has_token:
            raise FactorizeError("Search needs either a text with --word, or one or more --factor.")
        position = find_position(text, word, occurrence, position)
        layer = search.middle_layer(self._reader) if layer is None else layer
        code = search.code_at(self._coder, text, position, layer)
        return DisplayedList(search.near_code(self._reader, code, layer, n))

    def inspect(
        self, texts: str | Iterable[str], word: str | None = None, *, occurrence: int = 1, layer: Numbers | None = None
    ) -> list[inspection.InspectedToken]:
        """Show any text as sums of factors, token by token and layer by layer.

        Parameters
        ----------
        texts : str or list of str
            The text, or several. The uses of a `word` in several texts are compared with each other.
        word : str, optional
            A whole word of the text, in any letter case. Its first token is meant; brackets choose a later one, as in
            `Nish[ap]ur`.
        occurrence : int
            Which use of that word is meant, counted from 1.
        layer : int or list of int, optional
            By default, all the run's layers.

        Returns
        -------
        list of InspectedToken
            One for each token at each layer; or, for a `word`, for its token alone.

        Examples
        --------
        >>> [token] = run.inspect("The king left the city.", "left", layer=2)
        >>> token.factors[:3]
        """
        check_strings(word=word)
        texts, layers, labels = check_texts(texts), self._layers(layer), self._reader.labels.read()
        if word is None:
            return DisplayedList(inspection.inspect_texts(self._coder, texts, layers, labels))
        positions = [find_word(text, word, occurrence) for text in texts]
        return DisplayedList(inspection.inspect_word(self._coder, texts, positions, layers, labels))

    def explain(
        self,
        factor: SupportsIndex,
        text: str,
        word: str | None = None,
        *,
        occurrence: int = 1,
        position: int | None = None,
        layer: int | None = None,
        method: str = DEFAULT_METHOD,
        samples: int | None = None,
        seed: int = 0,
    ) -> explanation.Explanation:
        """Weigh each token of a text by how much of a factor's activation on one word is owed to it.

        Parameters
        ----------
        factor : int or Factor
            The factor, by its number or as a `Factor`.
        text : str
            The text.
        word : str, optional
            A whole word of the text, in any letter case. Its first token is meant; brackets choose a later one, as in
            `Nish[ap]ur`.
        occurrence : int
            Which use of that word is meant, counted from 1.
        position : int, optional
            In place of `word`: the offset in the text of one of the token's characters.
        layer : int, optional
            By default, the layer at which the factor is most important.
        method : str
            `shortlist` is quick, `lime` is the paper's, `occlusion` takes out each token once, and `gradient`
            integrates.
        samples : int, optional
            How many tokens, texts or steps the method tries. Each method has its own default.
        seed : int
            It fixes the texts that `lime` tries.

        Returns
        -------
        Explanation
            The activation, and a signed weight for each token.

        Examples
        --------
        >>> run.explain(7, "The king left the city.", "left").tokens
        """
        check_strings(text=text or "", word=word)
        (factor, layer), chosen = self._at(factor, layer), check_method(method, samples, seed)
        position = find_position(check_texts(text)[0], word, occurrence, position)
        return explanation.explain_word(self._reader, self._coder, factor, layer, text, position, chosen)

    def levels(
        self, factors: Factors | None = None, *, contexts: int = DEFAULT_CONTEXTS, progress: Report | None = None
    ) -> list[MeasuredFactor]:
        """Measure how much context factors need, which sorts them into `mid` and `high`. The run keeps the result.

        Parameters
        ----------
        factors : int, Factor or a list of them, optional
            By default, all factors that are not `low`.
        contexts : int
            On how many top contexts each factor is measured; 5 or more.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.

        Returns
        -------
        list of Factor
            With their `reach` and `level`, and with `reaches`, one for each context.

        Examples
        --------
        >>> run.levels([7, 8], contexts=5)[0].level
        """
        chosen = None if factors is None else self._factors(factors)
        contexts = check_contexts(self._reader, contexts, "--contexts", FEWEST_CONTEXTS)
        return DisplayedList(measure_levels(self._reader, lambda: self._coder, chosen, contexts, progress or silent))

    def neighbors(
        self, factor: SupportsIndex, *, layer: int | None = None, n: int = 10, vocabulary: bool = True
    ) -> Neighbors:
        """Find what lies near a factor: similar atoms, factors that fire with it, and the words that it promotes.

        Parameters
        ----------
        factor : int or Factor
            The factor, by its number or as a `Factor`.
        layer : int, optional
            By default, the layer at which the factor is most important.
        n : int
            How many to give of each kind.
        vocabulary : bool
            Whether to find the words. Only they need the model.

        Returns
        -------
        Neighbors
            The three lists, each best first.

        Examples
        --------
        >>> run.neighbors(7, n=3).direction
        """
        load_model = (lambda: self._coder.model) if vocabulary else None
        return find_neighbors(self._reader, load_model, *self._at(factor, layer), check_count(n))

    steer = steering.steer
    attribute = predicting.attribute
    attribute_examples = predicting.attribute_examples
    diff = predicting.diff
    steering = steering.steering

    def evaluate(
        self,
        corpus: Paths | None = None,
        *,
        texts: Iterable[str] | None = None,
        layers: Numbers | None = None,
        max_tokens: int | str = 10_000,
        loss_tokens: int | str = 2000,
        out: PathLike | None = None,
        progress: Report | None = None,
        **reading: Any,
    ) -> "Evaluation":
        """Measure the dictionary beside random atoms and PCA at the same sparsity. The run keeps the result.

        Without a corpus or texts, it is measured on the run's held-out passages.

        Parameters
        ----------
        corpus : path or list of paths, optional
            Files, folders or globs to measure on.
        texts : iterable of str, optional
            Strings to measure on, in place of `corpus`.
        layers : int or list of int, optional
            By default, all the run's layers.
        max_tokens : int or str
            The size of the seeded sample, such as `10_000` or `"10k"`.
        loss_tokens : int or str
            On how many of those tokens the model's loss is measured. That is the slow part, and 0 leaves it out.
        out : path, optional
            A PNG, SVG or PDF file, which receives a figure of the result.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.
        **reading
            How files are read, as in `create_run`: `text_column`, `split`, `format`, `encoding` and the like.

        Returns
        -------
        Evaluation
            The figures over all layers and for each, with warnings that say what to change.

        Examples
        --------
        >>> found = run.evaluate(loss_tokens=0)
        >>> found.fvu_refit, found.pca.fvu_refit
        """
        from factorize.api import evidence

        draw, text = evidence.drawing(out), evidence.Text(corpus, texts, max_tokens, reading)
        chosen = sorted(self._layers(layers))
        found = evidence.evaluate(self._reader, self._model, text, chosen, loss_tokens, progress or silent)
        draw(lambda figures: figures.evaluation_figure(found, self._model_name))
        return found

    def compare(
        self,
        other: PathLike,
        corpus: Paths | None = None,
        *,
        texts: Iterable[str] | None = None,
        threshold: float = 0.7,
        max_tokens: int | str = 10_000,
        out: PathLike | None = None,
        progress: Report | None = None,
        **reading: Any,
    ) -> "Comparison":
        """Match the factors one to one with those of another run on the same model. Both runs keep each best match.

        Without a corpus or texts, activations are compared on this run's own text.

        Parameters
        ----------
        other : Run or path
            The other run.
        corpus : path or list of paths, optional
            Files, folders or globs to measure on.
        texts : iterable of str, optional
            Strings to measure on, in place of `corpus`.
        threshold : float
            The cosine or correlation from which a factor counts as recurring.
        max_tokens : int or str
            The size of the seeded sample.
        out : path, optional
            A PNG, SVG or PDF file, which receives a figure of the result.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.
        **reading
            How files are read, as in `create_run`: `text_column`, `split`, `format`, `encoding` and the like.

        Returns
        -------
        Comparison
            The share of factors that recur, and each factor's match.

        Examples
        --------
        >>> run.compare("runs/again").recurring
        """
        from factorize.api import evidence

        draw, text = evidence.drawing(out), evidence.Text(corpus, texts, max_tokens, reading)
        other = other if isinstance(other, Run) else Run(find_run(other), self._model)
        other._refresh()
        theirs = other._reader
        found = evidence.compare(self._reader, theirs, self._model, text, threshold, progress or silent)
        draw(lambda figures: figures.comparison_figure(found))
        return found

    def probe(
        self,
        examples: Paths,
        labels: str | Iterable[str] | None = None,
        *,
        column: str | None = None,
        word: str | None = None,
        test: Paths | None = None,
        layers: Numbers | None = None,
        piece: str = "first",
        max_examples: int | str = 10_000,
        seed: int = 0,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        out: PathLike | None = None,
        progress: Report | None = None,
        **reading: Any,
    ) -> list["Probe"]:
        """Find the factor that best predicts a label at each layer, and score it on examples that did not choose it.

        Parameters
        ----------
        examples : path or list of paths
            Tables with the columns `text`, `start`, `end` and `label`; or CoNLL-U files.
        labels : str or list of str, optional
            By default, every label that has enough examples.
        column : str, optional
            The column that holds the labels, such as `upos` in a treebank.
        word : str, optional
            Use only the examples of this word.
        test : path or list of paths, optional
            The examples to score on. By default, half of `examples` choose and half score.
        layers : int or list of int, optional
            By default, all the run's layers.
        piece : str
            Which token stands for a span of several: `first` or `last`.
        max_examples : int or str
            The size of the seeded sample.
        seed : int
            It fixes the sample and the split.
        encoding, delimiter : str
            How the files are read. By default, the header shows the delimiter.
        out : path, optional
            A PNG, SVG or PDF file, which receives a figure of the result.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.
        **reading
            `format`, `quoting`, `header_line` and `sheet`, as in `create_run`.

        Returns
        -------
        list of Probe
            One for each label. The list's `to_pandas` gives a row for each label and layer.

        Examples
        --------
        >>> run.probe("senses.csv", "verb").to_pandas()[["layer", "factor", "f1"]]
        """
        from factorize.api import evidence
        from factorize.questions.probe.measure import probe

        self._folder.require("train")
        draw, reading = evidence.drawing(out), {"encoding": encoding, "delimiter": delimiter, **reading}
        request = evidence.probe_request(labels, sorted(self._layers(layers)), piece, max_examples, seed)
        choosing = evidence.examples_in(examples, column, word, reading)
        scoring = [] if test is None else evidence.examples_in(test, column, word, reading)
        found = probe(lambda: self._coder, choosing, scoring, request, progress or silent)
        draw(lambda figures: figures.probe_figure(found))
        return DisplayedList(found)

    def label(self, factor: SupportsIndex, label: str | None) -> Label:
        """Name a factor. The run keeps the name.

        Parameters
        ----------
        factor : int or Factor
            The factor, by its number or as a `Factor`.
        label : str or None
            The name. None takes the name away.

        Returns
        -------
        Label
            The factor's number with its new name.

        Examples
        --------
        >>> run.label(7, "a verb of leaving")
        """
        check_strings(label=label)
        return set_labels(self._reader, {self._factor(factor): clean_label(label)})[0]

    def labels(self) -> list[Label]:
        """List the factors that have a name.

        Returns
        -------
        list of Label
            In order of number.

        Examples
        --------
        >>> {entry.factor: entry.label for entry in run.labels()}
        """
        return DisplayedList(list_labels(self._reader))

    def load_labels(self, path: PathLike, *, encoding: str = "utf-8") -> list[Label]:
        """Add the labels in a table: all of them, or none if a row is wrong.

        Parameters
        ----------
        path : path
            A CSV or TSV file with the columns `factor` and `label`.
        encoding : str
            The file's encoding.

        Returns
        -------
        list of Label
            The labels that were read.

        Examples
        --------
        >>> run.load_labels(run.save_labels("copy.csv"))
        """
        from factorize.formats.label_table import read_labels

        return DisplayedList(set_labels(self._reader, read_labels(self._factor, path, encoding)))

    def save_labels(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the labels as a table that `load_labels` reads.

        Parameters
        ----------
        path : path
            A CSV or TSV file.
        overwrite : bool
            Whether an existing file may be replaced.

        Returns
        -------
        pathlib.Path
            The file.

        Examples
        --------
        >>> run.save_labels("labels.csv")
        """
        from factorize.formats.label_table import write_labels

        return write_labels(self._reader, path, overwrite)

    def codes(self, layer: int) -> "csr_matrix":
        """Read the stored codes of one layer.

        Parameters
        ----------
        layer : int
            One of the run's layers.

        Returns
        -------
        scipy.sparse.csr_matrix
            A row for each row of `tokens()`, and a column for each factor.

        Examples
        --------
        >>> activations = run.codes(2)[:, 7].toarray()
        """
        from factorize.codes.tables import run_codes

        return run_codes(self._reader, self._layer(layer))

    def outliers(self, layer: int) -> np.ndarray:
        """Find the tokens whose states are far longer than usual. They have codes, but no top list has them.

        Parameters
        ----------
        layer : int
            One of the run's layers.

        Returns
        -------
        numpy.ndarray
            A boolean mask with an entry for each row of `codes(layer)`.

        Examples
        --------
        >>> ordinary = run.codes(2)[~run.outliers(2)]
        """
        return stored_outliers(self._folder, self._reader.layout, self._layer(layer))

    def tokens(self) -> "pa.Table":
        """List the corpus's tokens.

        Returns
        -------
        pyarrow.Table
            A row for each row of `codes(layer)`. `start` and `end` count in the passage that `source` names.

        Examples
        --------
        >>> run.tokens()["text"][:5]
        """
        from factorize.codes.tables import run_tokens

        return run_tokens(self._reader)

    def windows(self) -> "pa.Table":
        """List the corpus's windows, which are the stretches of text that the model saw at once.

        Returns
        -------
        pyarrow.Table
            A row for each window, with its text and every place where the corpus has it.

        Examples
        --------
        >>> run.windows()["text"][0]
        """
        from factorize.codes.tables import run_windows

        return run_windows(self._reader)

    def encode(self, texts: str | Iterable[str], layers: Numbers | None = None) -> Encoded:
        """Find the codes of new text. This needs the model.

        Parameters
        ----------
        texts : str or iterable of str
            The text, or any number of texts. A chat, as a list of messages, may stand for a text.
        layers : int or list of int, optional
            By default, all the run's layers.

        Returns
        -------
        Encoded
            The codes of each layer, and a table of the tokens.

        Examples
        --------
        >>> run.encode(["The king left.", "She saw a bird."]).codes(2)
        """
        chosen = self._layers(layers)
        return encode_texts(self._coder, texts, chosen)

    pooled = relating.pooled
    relate = relating.relate

    def decode(self, codes: Any, layer: int) -> np.ndarray:
        """Find the states that some codes stand for.

        Parameters
        ----------
        codes : sparse matrix, array or tensor
            Of shape (tokens, factors).
        layer : int
            One of the run's layers.

        Returns
        -------
        numpy.ndarray
            States in the model's own units, of shape (tokens, width).

        Examples
        --------
        >>> run.decode(run.codes(2)[:5], 2)
        """
        from factorize.solvers.choice import from_any_library

        layer, codes = self._layer(layer), codes if hasattr(codes, "tocsr") else np.asarray(from_any_library(codes))
        if codes.shape[-1:] != (len(self.atoms),):
            raise FactorizeError(f"codes has shape {codes.shape}, but this run has {len(self.atoms)} factors.")
        return self._reader.dictionary.decode(codes, layer)

    def module(self, layer: int) -> "FactorModule":
        """Make a torch module that turns one layer's states into codes and back. This does not load the model.

        Parameters
        ----------
        layer : int
            One of the run's layers.

        Returns
        -------
        FactorModule
            It has `encode`, `decode` and `forward`, and gradients flow through all of them.

        Examples
        --------
        >>> module = run.module(2).to(states.device)
        >>> codes = module.encode(states)
        """
        from factorize.dictionary.module import FactorModule

        return FactorModule(self._reader.dictionary_on("cpu"), self._layer(layer))

    def plot(self, factors: Factors | None = None, out: PathLike | None = None) -> "Figure":
        """Draw importance by layer.

        Parameters
        ----------
        factors : int, Factor or a list of them, optional
            Each of these gets a curve. By default, all factors are drawn as a heat map.
        out : path, optional
            A PNG, SVG or PDF file, which receives the figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.

        Examples
        --------
        >>> run.plot([7, 8], "importance.png")
        """
        from factorize.questions.browse.figures import curves_figure, overview_figure
        from factorize.render.figures import save_figure

        model = self._model_name
        if factors is None:
            figure = overview_figure(self.importance, self.highlights(), self.layers, model)
        else:
            figure = curves_figure([self.factor(factor) for factor in self._factors(factors)], self.layers, model)
        if out is not None:
            save_figure(figure, out)
        return figure

    def export(
        self,
        format: str | None = None,
        out: PathLike | None = None,
        *,
        factors: Factors | None = None,
        layers: Numbers | None = None,
        n: int | None = None,
        text: bool = True,
        codes: bool = False,
        overwrite: bool = False,
        progress: Report | None = None,
    ) -> Path:
        """Write the run in a format that other tools read.

        Parameters
        ----------
        format : str, optional
            `npz`, `safetensors`, `npy`, `hdf5`, `jsonl`, `csv`, `parquet`, `projector`, `saelens` or `run`. By default,
            the ending of `out` shows it.
        out : path
            The file or folder to write.
        factors : int, Factor or a list of them, optional
            By default, all factors.
        layers : int or list of int, optional
            By default, all layers; for `saelens`, the middle one.
        n : int, optional
            How many top contexts to write for each factor and layer. By default, all that the run has kept.
        text, codes : bool
            Whether the format `run` keeps the corpus's text, and every token's code.
        overwrite : bool
            Whether an earlier export may be replaced.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.

        Returns
        -------
        pathlib.Path
            The file or folder.

        Examples
        --------
        >>> run.export("parquet", "tables", factors=[7, 8])
        """
        from factorize.formats.export import choose_format, export
        from factorize.formats.selection import Selection

        if out is None:
            raise FactorizeError('An export needs a path, as in run.export("npz", "factors.npz").')
        self._folder.require("encode")
        format, kept = choose_format(format, out), self._folder.stage("encode").settings["contexts"]
        layers = search.middle_layer(self._reader) if layers is None and format == "saelens" else layers
        limits = self._factors(factors), self._layers(layers), kept if n is None else check_contexts(self._reader, n)
        selection = Selection(self._reader, *limits, progress or silent, lambda: self._coder.model, text, codes)
        return export(selection, format, out, overwrite)

    def report(
        self, out: PathLike, *, n: int = 10, text: bool = True, overwrite: bool = False, progress: Report | None = None
    ) -> Path:
        """Write the explorer as one HTML file that opens offline.

        Parameters
        ----------
        out : path
            A file whose name ends in `.html`.
        n : int
            How many top contexts each factor gets at its peak layer.
        text : bool
            Whether the corpus's text is in it. Without that, it has no contexts, top words or studies.
        overwrite : bool
            Whether an existing file may be replaced.
        progress : callable, optional
            It is called with a `Progress` as the work goes on.

        Returns
        -------
        pathlib.Path
            The file.

        Examples
        --------
        >>> run.report("report.html")
        """
        from factorize.explorer.report import report_page, report_path

        path, count = report_path(self._reader, out, overwrite), check_contexts(self._reader, n)
        with nullcontext() if text else TemporaryDirectory(prefix="factorize-") as scratch:
            reader = self._reader
            if scratch:  # a report is made of what an export without the text has, so that one rule guards both
                with collecting_warnings():
                    reader = Reader(Folder(self.export("run", Path(scratch, self.path.name), text=False)))
            content = report_page(reader, count if text else 1, progress or silent)
        self._folder.refresh()
        write_file(path, content)
        return path

    def _refresh(self) -> Folder:
        """Forget what was read, if the run has changed. Raises if the folder holds another run now."""
        self._folder.refresh()
        if self._reader.manifest is not self._folder.manifest:
            self._reader, self._last_coder = Reader(self._folder), None
        return self._folder

    @property
    def _model_name(self) -> str:
        return Path(self._folder.manifest.model.name).name

    def _factor(self, factor: SupportsIndex) -> int:
        return check_factor(self._reader, factor)

    def _layer(self, layer: int) -> int:
        return check_layer(self._reader, layer)

    def _factors(self, factors: Factors | None) -> list[int]:
        if factors is None:
            return list(range(self._reader.factors))
        return distinct_numbers(factors, self._factor, "factor")

    def _layers(self, layers: Numbers | None) -> list[int]:
        return self.layers if layers is None else distinct_numbers(layers, self._layer, "layer")

    def _at(self, factor: SupportsIndex, layer: int | None) -> tuple[int, int]:
        factor = self._factor(factor)
        return factor, self._reader.peak_layer(factor) if layer is None else self._layer(layer)

    @property
    def _coder(self) -> TextCoder:
        """The model is looked at for each question, since its owner may have changed it in memory."""
        self._folder.require("train")
        try:
            model = self._model.load_for(self._folder)
        except FactorizeError as error:
            raise ModelError(*error.args) from error
        if self._last_coder is None or self._last_coder.model is not model:
            cutter = Cutter.under(self._folder.settings("collect"), model)
            self._last_coder = TextCoder(cutter, self._reader.dictionary_on(self._model.device))
        return self._last_coder


def _reopened(path: Path, name: str, model: ModelSource) -> Run:
    return Run(Folder(path, name=name), model)


def open_run(
    path: PathLike,
    *,
    model: Any = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    device_map: str | None = None,
) -> Run:
    """Open a run. This reads only its manifest, and does not load the model.

    Parameters
    ----------
    path : path or str
        A folder, or a name on the Hub such as `user/name`, `user/name@revision` or `hf://user/name`.
    model : str, path or tuple, optional
        The run's model, if it has moved or never had a name: a name, a folder or a loaded `(model, tokenizer)`.
    device : str
        `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.
    trust_remote_code : bool
        Whether code that comes with the model may run.
    device_map : str, optional
        `auto` spreads a large model over the GPUs, main memory and the disk.

    Returns
    -------
    Run
        The run.

    Examples
    --------
    >>> run = factorize.open_run("runs/bert")
    """
    device_map = parse_settings({"device_map": device_map}).get("device_map")
    return Run(find_run(path), ModelSource(model, device, trust_remote_code, device_map))

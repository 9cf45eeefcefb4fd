"""The methods of `Run` that ask a question. Each passes its arguments on, and takes its help from the request."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

from factorize.arguments import Factors, Numbers, Paths, Texts
from factorize.config import PathLike
from factorize.docstrings import Function, documented
from factorize.factors.contexts import Context
from factorize.factors.factor import Factor
from factorize.factors.family import Family
from factorize.factors.info import RunInfo
from factorize.progress import Report
from factorize.questions.asking import ask
from factorize.questions.attribute.question import ATTRIBUTE, AttributeRequest
from factorize.questions.attribute.result import Attribution, Circuit
from factorize.questions.browse.question import FACTORS, INFO, SHOW, TOP, TopRequest
from factorize.questions.compare.question import COMPARE, CompareRequest
from factorize.questions.describe.question import DESCRIBE, DescribeRequest
from factorize.questions.diff.question import DIFF, DiffRequest
from factorize.questions.diff.result import ModelDifference
from factorize.questions.evaluate.question import EVALUATE, EvaluateRequest
from factorize.questions.evaluate.result import Evaluation
from factorize.questions.explain.explanation import Explanation
from factorize.questions.explain.question import EXPLAIN, ExplainRequest
from factorize.questions.fields import fields_of
from factorize.questions.find.question import FIND, FindRequest
from factorize.questions.find.result import FoundFactor
from factorize.questions.flag.question import FLAG
from factorize.questions.flag.result import Flags
from factorize.questions.inspect.question import INSPECT, InspectedToken
from factorize.questions.levels.question import LEVELS, LevelsRequest, MeasuredFactor
from factorize.questions.neighbors.question import NEIGHBORS, Neighbors, NeighborsRequest
from factorize.questions.probe.question import PROBE, ProbeRequest
from factorize.questions.question import Question
from factorize.questions.relate.question import RELATE, RelateRequest
from factorize.questions.relate.result import Relation
from factorize.questions.search.question import SEARCH, Match, SearchRequest
from factorize.questions.steer.question import STEER, SteerRequest
from factorize.questions.steer.result import Behaviour, Erasure, Steering
from factorize.questions.topics.question import TOPICS, TopicsRequest
from factorize.questions.topics.result import Topics
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.compare.measure import Comparison
    from factorize.questions.probe.measure import Probe

Prompt = str | list[Any]  # a text, or a chat as a list of messages


def _asks(question: Question, returns: str, *example: str) -> Callable[[Function], Function]:
    """Document a method with the help of a question's request, unless it has a summary of its own."""
    helps = {name: field.help for name, field in fields_of(question.request).items()}

    def document(method: Function) -> Function:
        method.__doc__ = method.__doc__ or question.request.__doc__
        return documented(returns, *example, **helps)(method)

    return document


class Asking:
    """The base of `Run` that has its questions."""

    _session: Session

    def _ask(self, question: Question, arguments: dict[str, Any]) -> Any:
        given = {name: value for name, value in arguments.items() if name not in ("self", "progress")}
        return ask(question, self._session, given, arguments.get("progress"))

    # fmt: off
    @_asks(INFO, "What is known of the run, finished or not.", 'run.info().held_out["fvu"]')
    def info(self) -> RunInfo:
        return self._ask(INFO, locals())

    @_asks(FACTORS, "In order of number; or, for a `word`, strongest first.", 'run.factors(word="left")')
    def factors(self, level: str | None = None, word: str | None = None, *, tier: int | None = None) -> list[Factor]:
        return self._ask(FACTORS, locals())

    @_asks(SHOW, "The factor, its parents and its children. Only a run that was trained in tiers has any.",
           "[(parent.factor, parent.share) for parent in run.family(7).parents]")
    def family(self, factor: SupportsIndex) -> Family:
        """Describe a factor with the general factors that it fires under, and the specific ones under it."""
        return self._ask(SHOW, locals())

    @_asks(TOP, "Best first, one layer after another. A warning says so if the run has kept fewer than `n`.",
           "[(c.activation, c.text[c.start : c.end]) for c in run.top_contexts(7, n=3)]")
    def top_contexts(
        self, factor: SupportsIndex, layer: Numbers | None = None, n: int = TopRequest.n, *,
        between: tuple[float, float] | None = None, seed: int = TopRequest.seed, explain: bool = False,
        method: str = TopRequest.method, progress: Report | None = None,
    ) -> list[Context]:
        return self._ask(TOP, locals())

    @_asks(DESCRIBE, "Each has the `description` that this call gave it. That is None for a factor that never "
           "fires, or for which the language model failed.", "[f.description.text for f in run.describe([7, 8])]")
    def describe(
        self, factors: Factors | None = None, *, llm: str | None = None, llm_model: str | None = None,
        llm_timeout: float = DescribeRequest.llm_timeout, llm_concurrency: int = DescribeRequest.llm_concurrency,
        progress: Report | None = None,
    ) -> list[Factor]:
        return self._ask(DESCRIBE, locals())

    @_asks(FIND, "Best first.", 'run.find("colours", n=3)  # doctest: +SKIP',
           'run.find(like="The king left the city.", unlike="The king saw the city.")[0].spans')
    def find(
        self, query: str | None = None, n: int = FindRequest.n, *, like: Texts | None = None,
        unlike: Texts | None = None, embedding_model: PathLike | None = None, progress: Report | None = None,
    ) -> list[FoundFactor]:
        return self._ask(FIND, locals())

    @_asks(SEARCH, "Best first.", 'run.search("The king left the city.", "left", n=3)')
    def search(
        self, text: str | None = None, word: str | None = None, *, occurrence: int = 1, position: int | None = None,
        factors: Factors | None = None, layer: int | None = None, n: int = SearchRequest.n,
    ) -> list[Match]:
        return self._ask(SEARCH, locals())

    @_asks(INSPECT, "One for each token at each layer; or, for a `word`, for its token alone.",
           '[token] = run.inspect("The king left the city.", "left", layer=2)', "token.factors[:3]")
    def inspect(
        self, texts: Texts, word: str | None = None, *, occurrence: int = 1, layer: Numbers | None = None,
        start_token: bool = True,
    ) -> list[InspectedToken]:
        return self._ask(INSPECT, locals())

    @_asks(EXPLAIN, "The activation, and a signed weight for each token.",
           'run.explain(7, "The king left the city.", "left").tokens')
    def explain(
        self, factor: SupportsIndex, text: str, word: str | None = None, *, occurrence: int = 1,
        position: int | None = None, layer: int | None = None, method: str = ExplainRequest.method,
        samples: int | None = None, seed: int = ExplainRequest.seed, start_token: bool = True,
    ) -> Explanation:
        return self._ask(EXPLAIN, locals())

    @_asks(LEVELS, "Each has its `reach` and `level`, and `reaches`, one for each context.",
           "run.levels([7, 8], contexts=5)[0].level")
    def levels(
        self, factors: Factors | None = None, *, contexts: int = LevelsRequest.contexts, progress: Report | None = None
    ) -> list[MeasuredFactor]:
        return self._ask(LEVELS, locals())

    @_asks(NEIGHBORS, "The three lists, each best first.", "run.neighbors(7, n=3).direction")
    def neighbors(
        self, factor: SupportsIndex, *, layer: int | None = None, n: int = NeighborsRequest.n, vocabulary: bool = True
    ) -> Neighbors:
        return self._ask(NEIGHBORS, locals())

    @_asks(STEER, "The activations and the predictions, before and after; and any continuations.",
           'run.steer(7, "The king [MASK] the city.", add=5).predictions')
    def steer(
        self, factor: Factors, text: Prompt, word: str | None = None, *, occurrence: int = 1,
        position: int | None = None, scale: float | None = None, add: float | None = None, layer: int | None = None,
        n: int = SteerRequest.n, chat: bool = False, generate: int | None = None,
        temperature: float = SteerRequest.temperature, seed: int = SteerRequest.seed, sweep: bool = False,
        erase: bool = False, other_model: Any = None, start_token: bool = True, progress: Report | None = None,
    ) -> Steering:
        return self._ask(STEER, locals())

    @_asks(STEER, "The factors with their stand-ins, and any accuracy by group.", "run.erase([7]).factors")
    def erase(
        self, factor: Factors, examples: Any = None, *, target: str | None = None, group: str | None = None,
        layer: int | None = None, seed: int = SteerRequest.seed, other_model: Any = None,
        save_model: PathLike | None = None, overwrite: bool = False, progress: Report | None = None, **reading: Any,
    ) -> Erasure:
        """Take the concept of some factors out of the model at every layer, and measure what that does."""
        return self._ask(STEER, {**locals(), "erase": True})

    @_asks(STEER, "The share of held-out prompts with the behaviour in fluent text, for the factors and for baselines.",
           'factorize.open_run("runs/gpt2").steer_examples("prompts.txt", [7], pattern="river", add=5).to_pandas()')
    def steer_examples(
        self, examples: Any, factor: Factors | None = None, *, pattern: str | None = None,
        detector: PathLike | None = None, instruction: str | None = None, add: float | None = None,
        layer: int | None = None, chat: bool = False, generate: int | None = None,
        temperature: float = SteerRequest.temperature, seed: int = SteerRequest.seed, other_model: Any = None,
        start_token: bool = True, progress: Report | None = None, **reading: Any,
    ) -> Behaviour:
        """Choose factors and a strength that bring a behaviour about, and test them on held-out prompts."""
        return self._ask(STEER, locals())

    @_asks(ATTRIBUTE, "Each factor's part at each token and layer, what no factor has, and the graph of "
           "heads and feed-forward blocks. A notebook draws it.",
           'run.attribute("The king [MASK] it.", "left", instead="The bird [MASK] it.").nodes')
    def attribute(
        self, text: Prompt, target: str | None = None, *, against: str | None = None, instead: Prompt | None = None,
        pair: str | None = None, word: str | None = None, occurrence: int = 1, output: Callable | None = None,
        layers: Numbers | None = None, n: int = AttributeRequest.n, nodes: int = AttributeRequest.nodes,
        chat: bool = False, start_token: bool = True, other_model: Any = None, out: Paths | None = None,
        overwrite: bool = False, keep: bool = True, progress: Report | None = None,
    ) -> Attribution:
        return self._ask(ATTRIBUTE, locals())

    @_asks(ATTRIBUTE, "The leading factors at the best layer, and their curve beside those of dimensions and of "
           "random factors.", 'run.attribute_examples("pairs.csv", layers=1).factors[:5]')
    def attribute_examples(
        self, examples: PathLike, *, instead: str | None = None, target: str | None = None, against: str | None = None,
        pair: str | None = None, word: str | None = None, bad_sentence: str | None = None,
        layers: Numbers | None = None, keep: bool = True,
        max_examples: int | str = AttributeRequest.max_examples, seed: int = AttributeRequest.seed,
        start_token: bool = True, other_model: Any = None, out: Paths | None = None, overwrite: bool = False,
        progress: Report | None = None, **reading: Any,
    ) -> Circuit:
        """Rank factors on half of some examples, and measure on the others what share of the effect they carry.

        Here `instead`, `target`, `against`, `pair` and `word` name the table's columns. The run keeps the answer.
        """
        return self._ask(ATTRIBUTE, locals())

    @_asks(DIFF, "The fit of both models by layer, and the factors that grew, shrank or moved.",
           "run.diff((model, tokenizer), max_tokens=1000).factors")
    def diff(
        self, other_model: Any, corpus: Paths | None = None, *, texts: Iterable[str] | None = None,
        layers: Numbers | None = None, max_tokens: int | str = DiffRequest.max_tokens, n: int = DiffRequest.n,
        out: Paths | None = None, overwrite: bool = False, progress: Report | None = None, **reading: Any,
    ) -> ModelDifference:
        return self._ask(DIFF, locals())

    @_asks(RELATE, "The findings, and the factors' score beside its baselines.",
           'found = run.relate("reviews.csv", "stars", out="findings.html", overwrite=True)',
           "[(finding.name, finding.effect, finding.p) for finding in found.findings]")
    def relate(
        self, table: Any, target: str | None = None, *, controls: Texts | None = None, group: str | None = None,
        errors: bool = False, other_model: Any = None,
        time: str | None = None, within: Texts | None = None, layers: Numbers | None = None, n: int | None = None,
        kind: str | None = None, positive: str | None = None, missing: Any = None, decimal: str | None = None,
        date_order: str | None = None, verify: str | None = None, verify_rows: int = RelateRequest.verify_rows,
        embeddings: Any = None, llm: str | None = None, llm_model: str | None = None,
        llm_timeout: float = RelateRequest.llm_timeout, llm_concurrency: int = RelateRequest.llm_concurrency,
        seed: int = RelateRequest.seed, out: Paths | None = None, overwrite: bool = False, keep: bool = True,
        progress: Report | None = None, **reading: Any,
    ) -> Relation:
        return self._ask(RELATE, locals())

    @_asks(TOPICS, "The topics, each with its name, its share of the rows and examples.",
           'factorize.open_run("runs/topics").topics(n=5).topics')
    def topics(
        self, by: str | None = None, *, table: Any = None, n: int | None = None, missing: Any = None,
        decimal: str | None = None, date_order: str | None = None, llm: str | None = None, llm_model: str | None = None,
        llm_timeout: float = TopicsRequest.llm_timeout, llm_concurrency: int = TopicsRequest.llm_concurrency,
        out: Paths | None = None, overwrite: bool = False, progress: Report | None = None,
    ) -> Topics:
        return self._ask(TOPICS, locals())

    @_asks(FLAG, "A score and a flag for each row; and with labels, the precision and the recall.",
           'run.flag("reviews.csv", factors=[7, 8]).to_pandas()')
    def flag(
        self, table: Any, *, factors: Factors | None = None, query: str | None = None, target: str | None = None,
        positive: Any = None, detector: PathLike | None = None, save: PathLike | None = None, embeddings: Any = None,
        embedding_model: str | None = None, out: Paths | None = None, overwrite: bool = False, keep: bool = True,
        progress: Report | None = None, **reading: Any,
    ) -> Flags:
        return self._ask(FLAG, locals())

    @_asks(EVALUATE, "The figures over all layers and for each, with warnings that say what to change.",
           "found = run.evaluate(loss_tokens=0)", "found.fvu_refit, found.pca.fvu_refit")
    def evaluate(
        self, corpus: Paths | None = None, *, texts: Iterable[str] | None = None, layers: Numbers | None = None,
        max_tokens: int | str = EvaluateRequest.max_tokens, loss_tokens: int | str = EvaluateRequest.loss_tokens,
        out: Paths | None = None, overwrite: bool = False, progress: Report | None = None, **reading: Any,
    ) -> Evaluation:
        return self._ask(EVALUATE, locals())

    @_asks(COMPARE, "The share of factors that recur, and each factor's match.", 'run.compare("runs/again")')
    def compare(
        self, other: PathLike, corpus: Paths | None = None, *, texts: Iterable[str] | None = None,
        threshold: float = CompareRequest.threshold, max_tokens: int | str = CompareRequest.max_tokens,
        out: Paths | None = None, overwrite: bool = False, progress: Report | None = None, **reading: Any,
    ) -> "Comparison":
        return self._ask(COMPARE, locals())

    @_asks(PROBE, "One for each label. The list's `to_pandas` gives a row for each label and layer.",
           'run.probe("senses.csv", "verb").to_pandas()[["layer", "factor", "f1"]]')
    def probe(
        self, examples: Paths, labels: Texts | None = None, *, column: str | None = None, word: str | None = None,
        test: Paths | None = None, layers: Numbers | None = None, piece: str = ProbeRequest.piece,
        max_examples: int | str = ProbeRequest.max_examples, seed: int = ProbeRequest.seed, out: Paths | None = None,
        overwrite: bool = False, progress: Report | None = None, **reading: Any,
    ) -> list["Probe"]:
        return self._ask(PROBE, locals())
    # fmt: on

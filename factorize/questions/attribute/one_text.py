"""The factors behind one prediction, and their graph.

An *estimate* is a factor's share of the whole change, from integrated gradients. An *effect* is from really removing or
swapping one factor. That is done for the factors of the graph, and for the others whose *estimated effect* is largest.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np

from factorize.corpus.framed import END, START
from factorize.corpus.words import trim
from factorize.errors import FactorizeError, option, warn
from factorize.model.predictor import Predictor
from factorize.model.prompts import Seen
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.questions.attribute.cases import Case, measure_name
from factorize.questions.attribute.integration import Integral, integrate
from factorize.questions.attribute.mechanism import Mechanism
from factorize.questions.attribute.paths import ROUNDING, TOL, Batch, Path
from factorize.questions.attribute.result import Attribution, Edge, LayerSum, Node, Part, Unexplained

_PARTS, _PARTS_PER_LAYER = 56, (2, 12)  # the graph's rough number of parts; the least and the most for a layer
_LEAST_PART, _LEAST_EDGE = 0.05, 0.02  # as shares of the largest part
_MOST_EDGES = 40
_SURE, _HARDLY = 0.99, 0.1  # a probability, and a change in its logarithm
_MOST_ERROR = 0.05  # a warning is given if the estimates miss a layer's change in output by more than this share
_MOST_UNEXPLAINED = 0.65  # a warning is given if more than this share of a text's states is left unexplained
# Refitted codes rebuild even a random model's states well, by using more factors. So this multiple of the usual number
# gets the warning too.
_MOST_NON_ZEROS = 2


Key = tuple[int, int, int]  # layer, position and factor
Rests = dict[int, dict[str, np.ndarray]]  # by layer and kind: the steps of the states that belong to no factor


def _key(part: Part) -> Key:
    return part.layer, part.position, part.factor


def _leading_parts(parts: list[Part], layers: list[int]) -> list[Part]:
    """Return the parts that the graph shows. `parts` must be sorted, the largest first.

    These are the first few of each layer, and the same factor and token in a neighbouring layer if it is large there.
    """
    large = {_key(p): p for p in parts if abs(p.estimate) >= _LEAST_PART * abs(parts[0].estimate) > 0}
    count, chosen = int(np.clip(_PARTS // len(layers), *_PARTS_PER_LAYER)), dict[Key, Part]()
    for index, layer in enumerate(layers):
        for part in [part for part in large.values() if part.layer == layer][:count]:
            near = (large.get((at, part.position, part.factor)) for at in layers[max(0, index - 1) : index + 2])
            chosen |= {_key(own): own for own in near if own and abs(own.estimate) >= abs(part.estimate) / 2}
    return list(chosen.values())


def _make_graph(
    parts: list[Part], links: Mapping[tuple[Key, Key], float], layers: list[int]
) -> tuple[list[Node], list[Edge]]:
    """Join the parts of one factor and token at neighbouring layers. Nodes are in the order of tokens, then layers."""
    ordered = sorted(parts, key=lambda part: (part.position, part.factor, part.layer))
    runs = groupby(enumerate(ordered), lambda e: (e[1].position, e[1].factor, layers.index(e[1].layer) - e[0]))
    chains = sorted(([part for _, part in run] for _, run in runs), key=lambda own: (own[0].position, own[0].layer))
    nodes, owners = [], {_key(part): number for number, own in enumerate(chains) for part in own}
    for own in chains:
        figures = [part.layer for part in own], [part.estimate for part in own], [part.effect or 0.0 for part in own]
        nodes.append(Node(own[0].factor, own[0].start, own[0].end, own[0].position, "", *figures))

    least, between = _LEAST_EDGE * max((abs(part.estimate) for part in parts), default=0), defaultdict(list)
    for (source, target), weight in links.items():
        ends = owners[source], owners[target]
        if ends[0] != ends[1] and abs(weight) > least:
            between[ends].append(Edge(*ends, source[0], target[0], weight))
    edges = [max(own, key=lambda edge: abs(edge.weight)) for own in between.values()]
    return nodes, sorted(edges, key=lambda edge: -abs(edge.weight))[:_MOST_EDGES]


def parts_of(case: Case, path: Path, integral: Integral) -> list[Part]:
    found, near = (path.estimates(own).tocoo() for own in (integral.mean_gradient(), integral.near_gradient()))
    spans = [trim(case.text, start, end) for start, end in case.input.whole.table[:, [START, END]].tolist()]
    activations = path.codes.toarray()[found.row, found.col]
    columns = (own.tolist() for own in (found.col, found.row, activations, found.data, near.data))
    return [
        Part(factor, path.layer, spans[at][0], spans[at][1], at, activation, estimate, estimated_effect=alone)
        for factor, at, activation, estimate, alone in zip(*columns, strict=True)
        if estimate
    ]


def _left_over(path: Path, word: np.ndarray) -> dict[str, np.ndarray]:
    """Return the parts of the path's step that belong to no factor, each as (positions, width)."""
    rest = (path.step - path.rebuilt(path.code_step) - word)[0]
    masks = {"remainder": path.is_coded[0], "special": path.special[0], "outliers": path.outliers[0]}
    others = {kind: rest * mask[:, None] for kind, mask in masks.items() if kind != "outliers" or mask.any()}
    return {"word": word[0], **others}


class _Checks:
    """Removes parts one at a time, and measures the change in the output and in the next layer's `shown` parts.

    Each of the `rests` is removed in the same way, and its effect goes into `rest_effects`.
    """

    def __init__(self, batch: Batch, paths: dict[int, Path], parts: list[Part], shown: list[Part], rests: Rests):
        self._dictionary, self._paths, layers = batch.coder.dictionary, paths, list(paths)
        self.effects: dict[Key, float] = {}
        self.rest_effects: dict[int, list[float]] = {}
        self.links: dict[tuple[Key, Key], float] = {}
        own = {layer: [part for part in parts if part.layer == layer] for layer in layers}
        steps = {at: np.concatenate([self._steps(at, own[at]), [*rests[at].values()]]) for at in layers}
        states = {at: paths[at].states - steps.pop(at) for at in layers}
        following = dict(zip(layers, [*layers[1:], layers[-1]], strict=True))
        for layer, found in batch.rerun(states, later=following).items():
            effects, count = (found.values[0] - found.values[1:]).tolist(), len(own[layer])
            self.effects |= dict(zip(map(_key, own[layer]), effects[:count], strict=True))
            self.rest_effects[layer] = effects[count:]
            targets = [part for part in shown if part.layer == following[layer] != layer]
            self._link(own[layer], targets, found.later[: 1 + count])

    def _step(self, part: Part) -> float:
        return float(self._paths[part.layer].code_step[part.position, part.factor])

    def _steps(self, layer: int, parts: list[Part]) -> np.ndarray:
        """Return a zero step of the states, and then the step of each part."""
        steps = np.zeros((1 + len(parts), *self._paths[layer].states.shape[1:]), np.float32)
        for row, part in enumerate(parts, 1):
            steps[row, part.position] = self._step(part) * self._dictionary.direction(part.factor, layer)
        return steps

    def _link(self, parts: list[Part], targets: list[Part], states: np.ndarray) -> None:
        """Weigh the links from parts to targets. `states` are the targets' layer: unchanged, then without each part."""
        for position in {target.position for target in targets}:
            codes = self._dictionary.encode(states[:, position], targets[0].layer, TOL).toarray()
            for target in (target for target in targets if target.position == position):
                lost = (codes[0, target.factor] - codes[1:, target.factor]) / self._step(target) * target.estimate
                self.links |= {(_key(part), _key(target)): w for part, w in zip(parts, lost.tolist(), strict=True)}


def _warn_of_errors(sums: list[LayerSum], dtype: str) -> None:
    if missed := {own.layer: abs(own.factors + own.unexplained - own.change) for own in sums if not own.adds_up}:
        cause = "the output jumps, or hardly changes there" if dtype == "float32" else f"{dtype} rounds too coarsely"
        warn(
            f"At layer {', '.join(map(str, missed))}, the estimates do not add up: they miss the change in output by "
            f"up to {max(missed.values()):.2g}. The likely cause is that {cause}. Trust only the effects there."
        )


def _warn_of_bad_fit(coder: TextCoder, paths: dict[int, Path], usual_nonzeros: dict[int, float]) -> None:
    poor = []
    for layer, path in paths.items():
        states = coder.dictionary.normalize(path.states[0], layer)[path.is_coded[0]]
        codes = path.codes[path.is_coded[0]]
        is_dense = codes.count_nonzero() > _MOST_NON_ZEROS * usual_nonzeros.get(layer, np.inf) * max(len(states), 1)
        is_unexplained = np.square(states - codes @ path.atoms).sum() > _MOST_UNEXPLAINED * np.square(states).sum()
        poor += [str(layer)] * bool(is_dense or is_unexplained)
    if poor:
        warn(
            f"At layer {', '.join(poor)}, the dictionary fits this text's states badly, so its factors say little "
            "there. The text or the model may be too unlike those that it was trained on."
        )


def _token_names(predictor: Predictor, case: Case) -> list[str]:
    """Name each position by its token, and number the tokens that occur more than once."""
    names, seen = [], Counter[str]()
    for id, start, end in case.input.whole.table[:, : END + 1].tolist():
        piece = case.text[start:end] or predictor.model.tokenizer.piece(id)
        names.append(piece.strip() or ("↵" if "\n" in piece else "␣"))
    counts = Counter(names)
    for at, name in enumerate(names):
        seen[name] += 1
        names[at] += f" ({seen[name]})" * (counts[name] > 1)
    return names


def _by_layer(
    batch: Batch, integrals: dict[int, Integral], parts: list[Part], rests: Rests, effects: dict[int, list[float]]
) -> tuple[list[Unexplained], list[LayerSum]]:
    unexplained, sums = [], []
    for layer, rest in rests.items():
        gradient, change = integrals[layer].mean_gradient(), integrals[layer].change
        estimates = [float(np.sum(gradient * step)) for step in rest.values()]
        own = [Unexplained(layer, *row) for row in zip(rest, estimates, effects[layer], strict=True)]
        if batch.is_aligned:  # The aligned states do not give quite the other text's output.
            gap = float(batch.outputs[0] - batch.other_outputs[0]) - change
            own, change = [*own, Unexplained(layer, "alignment", gap, gap)], change + gap
        totals = sum(part.estimate for part in parts if part.layer == layer), sum(part.estimate for part in own)
        adds_up = abs(sum(totals) - change) <= _MOST_ERROR * abs(change) + ROUNDING
        sums.append(LayerSum(layer, change, *totals, integrals[layer].points, adds_up))
        unexplained += own
    return unexplained, sums


def _spelled(predictor: Predictor, answer: list[int]) -> str:
    return (
        predictor.model.tokenizer.text_of(answer) if predictor.predicts_words else "".join(map(predictor.spell, answer))
    )


def _probability(batch: Batch) -> float | None:
    if batch.predictor.has_scores or not (target := batch.cases[0].target):
        return None
    return float(batch.own.logits[0].log_softmax(1)[range(len(target)), target].sum().exp())


def attribute_text(
    predictor: Predictor,
    coder: TextCoder,
    case: Case,
    layers: list[int],
    counts: tuple[int, int],
    usual_nonzeros: dict[int, float],
    report: Report,
) -> Attribution:
    """Explain one output. `counts` has the number of further parts to check, and of heads and MLPs to draw."""
    batch = Batch(predictor, coder, [case], layers)
    integrals = integrate(batch, paths := {layer: batch.path(layer) for layer in layers}, report)
    gradients = {layer: integral.mean_gradient() for layer, integral in integrals.items()}
    parts = [part for layer in layers for part in parts_of(case, paths[layer], integrals[layer])]
    parts.sort(key=lambda part: -abs(part.estimate))
    shown = _leading_parts(parts, layers)
    rests = {layer: _left_over(path, batch.word_step(path)) for layer, path in paths.items()}
    further = sorted(set(parts) - set(shown), key=lambda part: (-abs(part.estimated_effect or 0), _key(part)))
    checks = _Checks(batch, paths, [*shown, *further[: counts[0]]], shown, rests)
    unexplained, sums = _by_layer(batch, integrals, parts, rests, checks.rest_effects)
    _warn_of_errors(sums, predictor.model.dtype)
    _warn_of_bad_fit(coder, paths, usual_nonzeros)

    def with_effect(part: Part) -> Part:
        return replace(part, effect=checks.effects[key]) if (key := _key(part)) in checks.effects else part

    keys = {_key(part) for part in shown}
    links = {pair: weight for pair, weight in checks.links.items() if pair[0] in keys}
    found = Attribution(
        case.text,
        case.instead_text,
        Seen.of(predictor.model, case.input.windows[0]),
        predictor.kind,
        _spelled(predictor, case.target),
        _spelled(predictor, case.against) if case.against else None,
        measure_name(predictor, case),
        float(batch.outputs[0]),
        _probability(batch),
        sorted(map(with_effect, parts), key=lambda part: 1 if part.effect is None else -abs(part.effect)),
        unexplained,
        sums,
        *_make_graph([*map(with_effect, shown)], links, layers),
        _token_names(predictor, case),
    )
    if not case.against and (found.probability or 0) > _SURE and np.abs([own.change for own in sums]).max() < _HARDLY:
        other = predictor.spell(int(batch.own.logits[0, 0].argsort(descending=True)[1]))
        warn(f"The model is so sure that the log-probability hardly moves. Try {option('against', other)}.")
    try:
        coder.components  # noqa: B018 (it refuses a model whose heads cannot be found)
    except FactorizeError as error:
        warn(f"The graph has no heads or MLPs. {error}")
    else:
        remainders = {layer: own["remainder"] for layer, own in rests.items()}
        found = Mechanism(batch, paths, found, counts[1]).answer(gradients, remainders)
    report(Progress("explain", len(layers), len(layers), "layers"))
    return found

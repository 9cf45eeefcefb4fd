"""The factors behind one prediction: estimated by integrated gradients, and the leading ones really taken away."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from factorize.corpus.framed import END, START
from factorize.corpus.words import trim
from factorize.errors import warn
from factorize.model.predictor import LABEL, Predictor
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.questions.attribute.cases import NONE, Case, measure_name
from factorize.questions.attribute.graph import Key, key_of, leading_parts, make_graph
from factorize.questions.attribute.integration import ROUNDING, Integral
from factorize.questions.attribute.paths import TOL, Batch, Path
from factorize.questions.attribute.result import Attribution, LayerSum, Part, Unexplained

_MOST_ERROR = 0.05  # of a layer's change in output, from which a warning is given
_MOST_UNEXPLAINED = 0.65  # of a text's normalised states, likewise


def _integrate(batch: Batch, paths: dict[int, Path], report: Report) -> dict[int, Integral]:
    """All layers go through the model together, in rounds."""
    integrals = {layer: Integral(path.step[0]) for layer, path in paths.items()}
    while shares := {layer: own.wanted[:, None, None] for layer, own in integrals.items() if len(own.wanted)}:
        report(Progress("explain", len(paths) - len(shares), len(paths), "layers"))
        states = {layer: paths[layer].states - (1 - own) * paths[layer].step for layer, own in shares.items()}
        for layer, found in batch.rerun(states, gradients=True).items():
            integrals[layer].add(found.values, found.gradients)
    return integrals


def _parts(case: Case, path: Path, gradient: np.ndarray) -> list[Part]:
    found = path.estimates(gradient).tocoo()
    spans = [trim(case.text, start, end) for start, end in case.window.table[:, [START, END]].tolist()]
    activations = path.codes.toarray()[found.row, found.col]
    entries = zip(found.col.tolist(), found.row.tolist(), activations.tolist(), found.data.tolist(), strict=True)
    return [
        Part(factor, path.layer, spans[at][0], spans[at][1], at, own, estimate)
        for factor, at, own, estimate in entries
        if estimate
    ]


def _left_over(path: Path) -> dict[str, np.ndarray]:
    """Return the parts of the path's step that belong to no factor, each as (positions, width)."""
    rest = (path.step - path.rebuilt(path.code_step))[0]
    masks = {"remainder": path.is_coded[0], "special": path.special[0], "outliers": path.outliers[0]}
    return {kind: rest * mask[:, None] for kind, mask in masks.items() if kind != "outliers" or mask.any()}


class _Checks:
    """It takes parts away, one at a time, and sees what becomes of the output and of the next layer's `shown` parts.

    `rests` has for each layer further steps of the states to take away, whose effects go into `rest_effects`.
    """

    def __init__(
        self,
        coder: TextCoder,
        batch: Batch,
        paths: dict[int, Path],
        parts: list[Part],
        shown: list[Part],
        rests: dict[int, dict[str, np.ndarray]],
    ) -> None:
        self._dictionary, self._paths, layers = coder.dictionary, paths, list(paths)
        self.effects: dict[Key, float] = {}
        self.rest_effects: dict[int, list[float]] = {}
        self.links: dict[tuple[Key, Key], float] = {}
        own = {layer: [part for part in parts if part.layer == layer] for layer in layers}
        states = {
            at: paths[at].states - np.concatenate([self._steps(at, own[at]), [*rests[at].values()]]) for at in layers
        }
        following = dict(zip(layers, [*layers[1:], layers[-1]], strict=True))
        for layer, found in batch.rerun(states, later=following).items():
            effects, count = (found.values[0] - found.values[1:]).tolist(), len(own[layer])
            self.effects |= dict(zip(map(key_of, own[layer]), effects[:count], strict=True))
            self.rest_effects[layer] = effects[count:]
            targets = [part for part in shown if part.layer == following[layer] != layer]
            self._link(own[layer], targets, found.later[: 1 + count])

    def _step(self, part: Part) -> float:
        return float(self._paths[part.layer].code_step[part.position, part.factor])

    def _steps(self, layer: int, parts: list[Part]) -> np.ndarray:
        """Return a step of the states that changes nothing, and then that of each part."""
        steps = np.zeros((1 + len(parts), *self._paths[layer].states.shape[1:]), np.float32)
        for row, part in enumerate(parts, 1):
            steps[row, part.position] = self._step(part) * self._dictionary.direction(part.factor, layer)
        return steps

    def _link(self, parts: list[Part], targets: list[Part], states: np.ndarray) -> None:
        """`states` are those of the targets' layer: unchanged, and then without each of the parts."""
        for position in {target.position for target in targets}:
            codes = self._dictionary.encode(states[:, position], targets[0].layer, TOL).toarray()
            for target in (target for target in targets if target.position == position):
                lost = (codes[0, target.factor] - codes[1:, target.factor]) / self._step(target) * target.estimate
                self.links |= {(key_of(part), key_of(target)): w for part, w in zip(parts, lost.tolist(), strict=True)}


def _warn_of_errors(sums: list[LayerSum], dtype: str) -> None:
    errors = {own.layer: abs(own.factors + own.unexplained - own.change) for own in sums}
    if missed := [own.layer for own in sums if errors[own.layer] > _MOST_ERROR * abs(own.change) + ROUNDING]:
        cause = "the output hardly changes there" if dtype == "float32" else f"{dtype} rounds too coarsely"
        warn(
            f"At layer {', '.join(map(str, missed))}, the estimates miss the change in output by over 5%, at most by "
            f"{max(map(errors.__getitem__, missed)):.2g}. The likely cause is that {cause}. Trust the effects."
        )


def _warn_of_bad_fit(coder: TextCoder, paths: dict[int, Path]) -> None:
    poor = []
    for layer, path in paths.items():
        states = coder.dictionary.normalize(path.states[0], layer)[path.is_coded[0]]
        errors = states - path.codes[path.is_coded[0]] @ path.atoms
        poor += [str(layer)] * bool(np.square(errors).sum() > _MOST_UNEXPLAINED * np.square(states).sum())
    if poor:
        warn(
            f"At layer {', '.join(poor)}, the dictionary fits this text's states badly, so its factors say little "
            "there. The text or the model may be too unlike those that it was trained on."
        )


def attribute_text(
    predictor: Predictor,
    coder: TextCoder,
    case: Case,
    layers: list[int],
    count: int,
    name: Callable[[int], str],
    report: Report,
) -> Attribution:
    """Besides those of the graph, the first `count` parts are checked. `name` gives a factor's name."""
    batch = Batch(predictor, coder, [case], layers)
    integrals = _integrate(batch, paths := {layer: batch.path(layer) for layer in layers}, report)
    gradients = {layer: integral.mean_gradient() for layer, integral in integrals.items()}
    parts = [part for layer in layers for part in _parts(case, paths[layer], gradients[layer])]
    parts.sort(key=lambda part: -abs(part.estimate))
    shown, rests = leading_parts(parts, layers), {layer: _left_over(path) for layer, path in paths.items()}
    checks = _Checks(coder, batch, paths, list(dict.fromkeys([*shown, *parts[:count]])), shown, rests)
    unexplained, sums = [], []
    for layer, rest in rests.items():
        estimates = [float(np.sum(gradients[layer] * step)) for step in rest.values()]
        unexplained += [
            Unexplained(layer, *row) for row in zip(rest, estimates, checks.rest_effects[layer], strict=True)
        ]
        total = sum(part.estimate for part in parts if part.layer == layer)
        sums.append(LayerSum(layer, integrals[layer].change, total, sum(estimates), integrals[layer].points))
    report(Progress("explain", len(layers), len(layers), "layers"))
    _warn_of_errors(sums, predictor.model.dtype)
    _warn_of_bad_fit(coder, paths)

    def with_effect(part: Part) -> Part:
        return replace(part, effect=checks.effects[key]) if (key := key_of(part)) in checks.effects else part

    keys, [case] = {key_of(part) for part in shown}, batch.cases
    links = {pair: weight for pair, weight in checks.links.items() if pair[0] in keys}
    spell = predictor.labels.__getitem__ if predictor.kind == LABEL else predictor.model.tokenizer.piece
    return Attribution(
        case.text,
        case.instead_text,
        predictor.kind,
        spell(case.target),
        None if case.against == NONE else spell(case.against),
        measure_name(predictor, case),
        float(batch.outputs[0]),
        None if predictor.has_scores else float(batch.logits[0].softmax(0)[case.target]),
        [*map(with_effect, parts)],
        unexplained,
        sums,
        *make_graph([*map(with_effect, shown)], links, layers, name),
    )

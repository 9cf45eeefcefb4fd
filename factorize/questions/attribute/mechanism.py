"""The graph of an output's heads and MLPs: choose them, check them by swaps, group them, and measure faithfulness."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from factorize.questions.attribute.paths import ROUNDING, Batch, Path
from factorize.questions.attribute.result import Attribution, Component, Edge, Group, Link, Unexplained
from factorize.questions.attribute.swapping import Swapper
from factorize.questions.attribute.tracing import OUTPUT, Crossing, Tracer

_CHECKED_PER_NODE, _RANDOM_DRAWS, _MOST_TOKENS, _MOST_WRITERS = 2, 8, 4, 3
_MOST_BLOCKS_APART = 2  # for two neighbours in a group
_SPECIAL_WEIGHT = 0.25  # A head rests on a special token when it has nothing to fetch, so such a source counts less.
_LEAST_LINK, _LEAST_TOKEN = 0.1, 0.15  # as shares of the largest link, and of the largest token's estimate


def _crossing(found: Attribution, edge: Edge) -> Crossing | None:
    source, target = found.nodes[edge.source], found.nodes[edge.target]
    ends = edge.source_layer, source.position, edge.target_layer, target.position, target.factor
    return ends if source.position != target.position else None


class Mechanism:
    def __init__(self, batch: Batch, paths: dict[int, Path], found: Attribution, count: int) -> None:
        self._found, self._swapper = found, (swapper := Swapper(batch))
        self._tracer = Tracer(swapper, paths, [own for edge in found.edges if (own := _crossing(found, edge))])
        self._estimates = self._tracer.estimates.sum(axis=1)
        checked = np.argsort(-np.abs(self._estimates[: swapper.count]), kind="stable")[: _CHECKED_PER_NODE * count]
        layers = [None, *map(self._tracer.layer_after, checked.tolist())]
        outputs, states = swapper.swapped(self._masks([[], *checked[:, None].tolist()]), layers)
        self._effects = dict(zip(checked.tolist(), (outputs[0] - outputs[1:]).tolist(), strict=True))
        self._swapped = dict(zip(checked.tolist(), states[1:], strict=True))
        leading = sorted(self._effects, key=lambda column: -abs(self._effects[column]))[:count]
        self._drawn = sorted(column for column in leading if self._estimates[column])

    def _masks(self, rows: list[list[int]]) -> np.ndarray:
        return np.array([np.isin(np.arange(self._swapper.columns), own) for own in rows])

    def _is_mlp(self, column: int) -> bool:
        return (column + 1) % self._swapper.per_block == 0

    def _name(self, column: int) -> str:
        block, head = divmod(column, self._swapper.per_block)
        return f"MLP{block}" if self._is_mlp(column) else f"L{block}H{head}"

    def _source(self, column: int) -> int | None:
        weights = np.where(self._swapper.batch.cases[0].input.whole.special, _SPECIAL_WEIGHT, 1)
        return None if self._is_mlp(column) else int(np.abs(self._tracer.brought[column] * weights).argmax())

    def _component(self, column: int, gradients: dict[int, np.ndarray]) -> Component:
        (block, head), tracer = divmod(column, self._swapper.per_block), self._tracer
        figures = int(tracer.positions[column]), float(self._estimates[column]), self._effects.get(column)
        found = Component(block + 1, None if self._is_mlp(column) else head + 1, self._name(column), *figures)
        if column not in self._drawn:
            return found
        source, layer, states = self._source(column), tracer.layer_after(column), self._swapped[column]
        attention = None if source is None else float(tracer.attention[column][source])
        writes = [] if layer is None or states is None else tracer.writes(column, states, gradients[layer])
        return replace(found, source=source, attention=attention, reads=tracer.reads(column), writes=writes)

    def _grouped(self) -> list[list[int]]:
        """Return the columns of each group, by depth. The first groups are single tokens."""
        sizes, per_block = np.abs(self._estimates[self._swapper.count :]), self._swapper.per_block
        tokens = [at for at in np.argsort(-sizes)[:_MOST_TOKENS].tolist() if sizes[at] > _LEAST_TOKEN * sizes.max()]
        groups, latest = list[list[int]](), dict[tuple, list[int]]()
        for column in self._drawn:
            job = self._is_mlp(column), self._tracer.positions[column], self._source(column), self._effects[column] > 0
            if job not in latest or column // per_block - latest[job][-1] // per_block > _MOST_BLOCKS_APART:
                latest[job] = []
                groups.append(latest[job])
            latest[job].append(column)
        groups.sort(key=lambda own: np.average(own, weights=[abs(self._effects[at]) + ROUNDING for at in own]))
        return [*([self._swapper.count + at] for at in sorted(tokens)), *groups]

    def _links(self, groups: list[list[int]]) -> list[Link]:
        """Return the large links, and each group's largest in both directions, so that none stands alone."""
        weights = np.zeros((len(groups) + 1,) * 2)
        for target, columns in enumerate([*groups, [OUTPUT]]):
            inputs = sum(
                (self._tracer.inputs[own] for own in columns if own < self._swapper.count),
                np.zeros(self._swapper.columns),
            )
            weights[:target, target] = [inputs[own].sum() for own in groups[:target]]
        sizes = np.abs(weights)
        is_shown = (sizes == sizes.max(axis=0)) | (sizes == sizes.max(axis=1, keepdims=True))
        is_shown |= sizes > _LEAST_LINK * sizes.max()
        return [
            Link(source, target, float(weights[source, target]))
            for source, target in np.argwhere(is_shown & (sizes > 0)).tolist()
        ]

    def _group(self, columns: list[int], effect: float) -> Group:
        first, position = columns[0], int(self._tracer.positions[columns[0]])
        if first >= self._swapper.count:
            return Group("token", [], position, None, effect)
        kind = "mlps" if self._is_mlp(first) else "heads"
        return Group(kind, [*map(self._name, columns)], position, self._source(first), effect)

    def _faithfulness(self) -> tuple[float | None, float | None]:
        """Return the share of the change that the graph keeps, and that as many random heads and MLPs keep."""
        random, every = np.random.default_rng(0), np.arange(self._swapper.count)
        kinds = [every[[self._is_mlp(own) == is_mlp for own in every.tolist()]] for is_mlp in (False, True)]
        draws = [
            [own for kind in kinds for own in random.choice(kind, np.isin(kind, self._drawn).sum(), replace=False)]
            for _ in range(_RANDOM_DRAWS)
        ]
        outside = [np.setdiff1d(every, kept).tolist() for kept in (self._drawn, *draws)]
        (whole, none, own, *others), _ = self._swapper.swapped(
            self._masks([[], [*range(self._swapper.columns)], *outside])
        )
        if abs(whole - none) < 10 * ROUNDING:
            return None, None
        return float((own - none) / (whole - none)), float((np.mean(others) - none) / (whole - none))

    def _with_writers(self, rest: Unexplained, by_token: np.ndarray) -> Unexplained:
        """Share out a remainder's estimate at each token, by how much of that remainder each component wrote."""
        wrote, parts = self._tracer.remainders[rest.layer], defaultdict[str, float](float)
        sums = wrote.sum(axis=0)
        is_traced = sums > 0.05 * np.abs(wrote).sum(axis=0)  # Elsewhere the writers only cancel each other.
        for column, own in enumerate((wrote[:, is_traced] @ (by_token[is_traced] / sums[is_traced])).tolist()):
            parts[self._name(column) if column < self._swapper.count else "embeddings"] += own
        leading = sorted(filter(parts.get, parts), key=lambda name: -abs(parts[name]))[:_MOST_WRITERS]
        return replace(rest, writers={name: parts[name] for name in leading})

    def answer(self, gradients: dict[int, np.ndarray], remainders: dict[int, np.ndarray]) -> Attribution:
        """Return the attribution with its heads and MLPs. Both arguments are (positions, width), by layer."""
        found, tracer = self._found, self._tracer
        tracer.trace(self._drawn, remainders)
        components = [self._component(column, gradients) for column in range(self._swapper.count)]
        components.sort(key=lambda own: (own.effect is None, -abs(own.estimate if own.effect is None else own.effect)))
        outputs, _ = self._swapper.swapped(self._masks([[], *(groups := self._grouped())]))
        end = Group("output", [], self._swapper.batch.cases[0].input.reads[0], None, 0.0)
        own, random = self._faithfulness()
        return replace(
            found,
            heads=[own for own in components if own.head],
            mlps=[own for own in components if not own.head],
            groups=[*map(self._group, groups, (outputs[0] - outputs[1:]).tolist()), end],
            links=self._links(groups),
            faithfulness=own,
            faithfulness_random=random,
            edges=[
                replace(edge, head=self._name(tracer.carriers[ends])) if (ends := _crossing(found, edge)) else edge
                for edge in found.edges
            ],
            unexplained=[
                self._with_writers(rest, (gradients[rest.layer] * remainders[rest.layer]).sum(axis=1))
                if rest.kind == "remainder"
                else rest
                for rest in found.unexplained
            ],
        )

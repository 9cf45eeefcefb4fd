"""How much of an activation is owed to each token of its context.

A token is taken out by putting the blank token in its place. Weights are in units of the activation, and positive
for a token that raises it. The word itself stays in place while the others are weighed; its own weight is what is
lost without it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from factorize.questions.explain.target import Target

# Each method's default number of samples: tokens to confirm, perturbed texts, or steps along the path.
SAMPLES = {"shortlist": 7, "lime": 500, "occlusion": None, "gradient": 16}
DEFAULT_METHOD = "shortlist"
_TURNING = np.array([0.4, 0.6])  # around these presences, a model stops reading a token as itself
_TOGETHER = np.array([0, 1, 3])  # rotated through a list of seven, these offsets put each pair in exactly one group
_PRIOR = 0.1  # the weight of a token's gradient, where each text that is tried has weight 1
_KERNEL_WIDTH = 0.25  # the width of LIME's kernel, in cosine distance


@dataclass(frozen=True)
class Method:
    name: str
    samples: int | None
    seed: int = 0


def occlude(target: "Target", tokens: np.ndarray) -> np.ndarray:
    """Return the activation with each of `tokens` taken out, one at a time."""
    return target.activations(np.arange(len(target.ids)) != tokens[:, None])


def mean_slopes(target: "Target", levels: np.ndarray, readout: np.ndarray | None = None) -> np.ndarray:
    """Return the mean gradient over some `levels` of the path from a blank context (0) to the real one (1)."""
    presence = np.where(np.arange(len(target.ids)) == target.token, 1, levels[:, None])
    return target.slopes(presence, readout).mean(axis=0)


def shortlist(target: "Target", context: np.ndarray, length: int, activation: float, readout: np.ndarray) -> np.ndarray:
    """Let gradients propose the leading tokens, and measure those by taking them out three at a time.

    The `readout` is that of the real state, so that a factor which stops firing early on the path still has gradients.
    """
    weights = mean_slopes(target, _TURNING, readout)[context].astype(float)
    listed, rows = np.argsort(-weights, kind="stable")[:length], np.arange(length)[:, None]
    taken, presence = np.zeros((length, length)), np.ones((length, len(target.ids)))
    taken[rows, (rows + _TOGETHER) % length] = 1
    presence[:, context[listed]] -= taken
    falls, expected = activation - target.activations(presence), taken @ weights[listed]
    weights *= max(expected @ falls, 0) / max(expected @ expected, 1e-30)  # so that all are on the measured scale
    surprise = falls - taken @ weights[listed]
    weights[listed] += np.linalg.solve(taken.T @ taken + _PRIOR * np.eye(length), taken.T @ surprise)
    return weights


def lime(target: "Target", context: np.ndarray, samples: int, seed: int) -> np.ndarray:
    """Fit a ridge regression on which tokens are kept. The first sample keeps all; the others drop from one to all."""
    from sklearn.linear_model import Ridge

    random = np.random.default_rng(seed)
    taken = np.append(0, random.integers(1, len(context) + 1, samples - 1))
    kept = random.random((samples, len(context))).argsort(axis=1) >= taken[:, None]
    presence = np.ones((samples, len(target.ids)), bool)
    presence[:, context] = kept
    distinct, places = np.unique(presence, axis=0, return_inverse=True)
    distance = 1 - np.sqrt(presence.mean(axis=1))
    nearness = np.exp(-((distance / _KERNEL_WIDTH) ** 2) / 2)
    return Ridge().fit(kept.astype(float), target.activations(distinct)[places], nearness).coef_


def weigh(target: "Target", method: Method) -> tuple[float, np.ndarray]:
    """Return the activation, and a weight for each token. All are zero if the factor does not fire."""
    weights, context = np.zeros(len(target.ids)), np.delete(np.arange(len(target.ids)), target.token)
    activation, without_word, readout = target.baseline()
    if activation > 0 and len(context):
        if method.samples is None or (method.name == "shortlist" and len(context) <= method.samples):
            weights[context] = activation - occlude(target, context)
        elif method.name == "shortlist":
            weights[context] = shortlist(target, context, method.samples, activation, readout)
        elif method.name == "lime":
            weights[context] = lime(target, context, method.samples, method.seed)
        else:
            weights = mean_slopes(target, (np.arange(method.samples) + 0.5) / method.samples)
    weights[target.token] = activation and activation - without_word
    return activation, weights

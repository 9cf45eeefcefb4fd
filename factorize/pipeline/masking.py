"""Windows with masks, whose states a masked model's dictionary also learns from.

Every question about such a model's prediction is about the state of its mask token, which no corpus has.
"""

from typing import TYPE_CHECKING, cast

import numpy as np

from factorize.config import Settings
from factorize.corpus.framed import ID, KEPT, Ids
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.text import read_token_ids

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel
    from factorize.model.transformer import Transformer

OF_A_WINDOW = 0.25  # More masks in a window would need fewer passes, but would leave too little context.
_MOST_NUMBERS = 1 << 28  # in all the masks' states, which are written as one file


def masked_share(settings: Settings, model: "StateModel") -> float:
    """Return the most masks that are stored for each stored token. It is 0 unless the model predicts masks."""
    from factorize.model.head import has_head

    is_masked = settings.unit == "token" and not cast("Transformer", model).causal
    return settings.masked_share if is_masked and has_head(cast("Transformer", model)) else 0


def masked_windows(folder: Folder, layout: Layout, loaded: "StateModel", among: np.ndarray) -> list[Ids]:
    """Return some of the training windows `among` with masks, in which only those are kept. Other models get none."""
    settings, model = folder.settings("collect"), cast("Transformer", loaded)
    if not (share := masked_share(settings, model)):
        return []
    random = np.random.default_rng([settings.data_seed, 3])
    numbers = random.permutation(among[~layout.held_out[among]])
    wanted = min(share * layout.lengths[numbers].sum(), _MOST_NUMBERS / len(folder.layers) / model.width)
    numbers = numbers[: np.searchsorted(layout.lengths[numbers].cumsum(), wanted / OF_A_WINDOW)]
    windows: list[Ids] = []
    for window in map(model.framed, read_token_ids(folder, layout, np.sort(numbers)) if len(numbers) else ()):
        is_masked = np.zeros(len(window.ids), bool)
        is_masked[window.kept] = random.random(len(window)) < OF_A_WINDOW
        if (is_masked := is_masked & ~window.special).any():
            ids = np.where(is_masked, model.tokenizer.mask or 0, window.ids)
            windows.append(window.changed(ID, ids).changed(KEPT, is_masked))
    return windows[: np.searchsorted(np.cumsum([*map(len, windows)]), wanted, "right")]

"""An open run, with its model and its coder. Every question gets its answer from a `Session`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

from factorize.arguments import Factors, Numbers, listed, whole_number
from factorize.config import PathLike, Settings, parse_settings
from factorize.devices import explaining_memory
from factorize.errors import FactorizeError, ModelError, setting, warn
from factorize.model.cutting import Cutter, cutter_for
from factorize.model.source import ModelSource
from factorize.model.text_coder import Coder, TextCoder
from factorize.signals import interruptible
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.reader import Reader

if TYPE_CHECKING:
    import numpy as np

    from factorize.model.transformer import Transformer


def _distinct(numbers: Factors, check: Callable[[Any], int], kind: str) -> list[int]:
    if not (found := list(dict.fromkeys(map(check, listed(numbers))))):
        raise FactorizeError(f"Give at least one {kind}.")
    return found


class Session:
    """A run's `folder`, a `reader` of its files, and the `source` of its model, which is loaded when first needed."""

    def __init__(self, folder: Folder, source: ModelSource) -> None:
        self.folder, self.reader, self.source = folder, Reader(folder), source
        self.memory: dict[str, Any] = {}  # what questions keep for their next call, until the run changes
        self._coder: TextCoder | None = None

    @classmethod
    def open(cls, path: PathLike, model: Any = None, **process: Any) -> "Session":
        """Open a run by its folder or its Hub name. `process` has the settings that say how to load the model."""
        return cls(find_run(path), ModelSource.under(Settings(**parse_settings(process)), model))

    @classmethod
    def of(cls, run: PathLike) -> "Session":
        """Return the session of a `Run`, which brings its model along, or else open the run at a path."""
        return getattr(run, "_session", None) or cls.open(run)

    def __reduce__(self) -> tuple:
        """A pickle holds the folder's path and what names the model, and opens the run afresh."""
        return _reopened, (self.folder.path, self.folder.name, self.source)

    def refresh(self) -> None:
        """Forget what was read, if the run has changed. Raises if the folder holds another run now."""
        self.folder.refresh()
        if self.reader.manifest is not self.folder.manifest:
            self.reader, self.memory, self._coder = Reader(self.folder), {}, None

    @contextmanager
    def one_run(self) -> Iterator[None]:
        """Make sure that some work reads one run, though its folder may be pruned, repaired or replaced meanwhile."""
        self.refresh()
        try:
            with interruptible(), explaining_memory():
                yield
        except (FactorizeError, OSError) as error:
            self.folder.refresh()  # another run's files look damaged or missing, so that cause comes first
            if isinstance(error, FileNotFoundError) and str(error.filename).startswith(str(self.folder.path)):
                raise FactorizeError(
                    f"{error.filename} was removed while it was in use. If the run was pruned, ask again. If not, "
                    f"`factorize verify` says how to repair it."
                ) from None
            raise
        self.folder.refresh()

    @property
    def model_name(self) -> str:
        return Path(self.folder.manifest.model.name).name

    def coder(self) -> TextCoder:
        """Load the model, and return it with the dictionary. A model that its owner has changed is checked again."""
        self.folder.require_tokens("This needs the state of each token")
        with self.loading():
            model = self.source.load_for(self.folder)
        if self._coder is None or self._coder.model is not model:
            self._coder = self.coder_for(model)
        return self._coder

    def own_states(self, ids: list[int], layer: int) -> "np.ndarray | None":
        """Return the own states of some tokens, or None if a user's hook asks for them during a pass of ours."""
        from factorize.model.blocks import IS_OUR_PASS

        return None if IS_OUR_PASS.get() else self.coder().word_parts.directions(ids, layer)

    def any_coder(self) -> Coder:
        """Do as `coder` does, for a question that sentences and passages can answer too."""
        if self.folder.unit == "token":
            return self.coder()
        with self.loading():
            cutter = cutter_for(self.folder.settings("collect"), self.source.load_states_for(self.folder))
        return Coder(cutter, self.memory.setdefault("dictionary", self.reader.dictionary_on(self.source.device)))

    def coder_with_head(self, other: ModelSource | None) -> TextCoder:
        """Return the coder of the run's model, or of an `other` that is fine-tuned from it, with its own head."""
        self.folder.require_tokens("This needs the state of each token")
        with self.loading():
            if (source := (other or self.source).with_own_head(self.folder)) is self.source:
                return self.coder()
            return self.coder_for((source.load_relative if other else source.load_for)(self.folder))

    def model_version(self, other: ModelSource | None) -> Any:
        """Return what tells the model of `coder_with_head` from any other. If its files do not tell, it is loaded."""
        if version := (source := other or self.source).version(self.folder):
            return version
        if self.folder.unit != "token":
            return self.any_coder().cutter.model.identity.weights
        self.coder_with_head(other)
        return source.with_own_head(self.folder).fingerprint()

    def coder_for(self, model: "Transformer") -> TextCoder:
        """Return a coder that applies the run's dictionary to any model, such as a fine-tuned one."""
        cutter = Cutter.under(self.folder.settings("collect"), model)
        return TextCoder(cutter, self.reader.dictionary_on(self.source.device))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Load a model for a trained run inside this block. A failure becomes a `ModelError`."""
        self.folder.require("train")
        try:
            yield
        except FactorizeError as error:
            raise ModelError(*error.args) from error

    def factor(self, factor: SupportsIndex) -> int:
        """Check a factor and return its number. A result about one factor stands for that factor."""
        is_result = is_dataclass(factor) and hasattr(factor, "__index__")
        number, count = factor.__index__() if is_result else whole_number(factor, "factor"), self.reader.factors
        if not 0 <= number < count:
            raise FactorizeError(f"There is no factor {number}: this run has factors 0 to {count - 1}.")
        return number

    def layer(self, layer: int) -> int:
        """Check a layer and return it as an int."""
        if whole_number(layer, "layer") not in (layers := self.reader.layers):
            is_range = layers == list(range(layers[0], layers[-1] + 1)) and len(layers) > 2
            have = f"{layers[0]} to {layers[-1]}" if is_range else ", ".join(map(str, layers))
            raise FactorizeError(f"There is no layer {layer}: this run has layers {have}.")
        return int(layer)

    def factors(self, factors: Factors | None = None) -> list[int]:
        """Check some factors and return each once. None stands for all."""
        return list(range(self.reader.factors)) if factors is None else _distinct(factors, self.factor, "factor")

    def layers(self, layers: Numbers | None = None) -> list[int]:
        """Check some layers and return each once. None stands for all."""
        return list(self.reader.layers) if layers is None else _distinct(layers, self.layer, "layer")

    def at(self, factor: SupportsIndex, layer: int | None) -> tuple[int, int]:
        """Check a factor and a layer, which is by default the factor's peak layer."""
        number = self.factor(factor)
        return number, self.reader.peak_layer(number) if layer is None else self.layer(layer)

    def contexts(self, count: int) -> int:
        """Return how many of `count` top contexts the run can give, after a warning if it has kept fewer."""
        self.folder.require("encode")
        if count > (kept := self.folder.settings("encode").contexts) and self.folder.has("text"):
            warn(
                f"This run keeps {kept} contexts for each factor and layer, not {count}. A new run with a larger "
                f"{setting('contexts')} keeps more."
            )
        return min(count, kept)


def _reopened(path: Path, name: str, source: ModelSource) -> Session:
    return Session(Folder(path, name=name), source)

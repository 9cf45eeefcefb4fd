"""The model of a run: loaded on first need, and checked against the one that the run was made with."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from factorize.config import Settings
from factorize.devices import choose_device
from factorize.errors import FactorizeError, option
from factorize.store import cache
from factorize.store.folder import Folder
from factorize.store.manifest import ModelIdentity

if TYPE_CHECKING:
    from factorize.model.embedder import Embedder
    from factorize.model.state_model import StateModel
    from factorize.model.transformer import Transformer
    from factorize.model.unit_models import UnitModel


_LARGE_BYTES = 1 << 30
_NEEDS_TOKENS = "This needs the state of each token"


def remember_model(stored: ModelIdentity) -> None:
    """Note a local model's folder in the user's cache, so that an export, which lacks it, still works for that user."""
    if Path(stored.name).is_absolute():
        with suppress(FactorizeError):
            cache.write(f"models/{stored.weights}", os.fsencode(stored.name))


def locate_model(stored: ModelIdentity) -> str:
    """Return the name or the folder by which a run's model is loaded."""
    remembered = os.fsdecode(cache.read(f"models/{stored.weights}") or "") if stored.name.startswith("./") else ""
    return remembered if remembered and Path(remembered).is_dir() else stored.name


def _as_in(folder: Folder, model: "Transformer") -> "Transformer":
    settings = folder.settings("collect")
    return model.viewed(settings.site, settings.sink_token)


class ModelSource:
    """Where a model comes from. `given` is what the user passed: a name, a folder, a loaded pair, or None."""

    def __init__(
        self, given: Any = None, device: str = "auto", trust_remote_code: bool = False, device_map: str | None = None
    ) -> None:
        self.given = os.fspath(given) if isinstance(given, os.PathLike) else given
        self._device, self._trust_remote_code, self._device_map = device, trust_remote_code, device_map
        self._model: Transformer | None = None
        self._unit_model: UnitModel | None = None
        self._stamp: Any = None
        self._head = ""  # the labelling head to load, if any
        self._blocks: int | None = None  # how many are needed, while stages run
        self._with_own_head: ModelSource | None = None
        self._lock = threading.Lock()

    @classmethod
    def under(cls, settings: Settings, given: Any) -> "ModelSource":
        """Return the source of a model, with those of `settings` that say how this process loads one."""
        return cls(given, settings.device, settings.trust_remote_code, settings.device_map)

    def __reduce__(self) -> tuple:
        """A copy loads a named model again. A model that the user has loaded goes along."""
        return ModelSource, (self.given, self._device, self._trust_remote_code, self._device_map)

    @cached_property
    def device(self) -> str:
        """The device on which states are coded."""
        return choose_device(self._device)

    @property
    def is_loaded(self) -> bool:
        return self._model is not None or self._unit_model is not None

    def load(self, name: str, revision: str | None, dtype: str) -> "Transformer":
        """Return the given model, or else load the named one. A model that its owner has changed is checked again."""
        from factorize.model.identity import stamp_of
        from factorize.model.loading import adopt_model, load_model

        with self._lock:
            if isinstance(self.given, str | None):
                options = (dtype, self._device, self._trust_remote_code, self._device_map, self._head, self._blocks)
                self._model = self._model or load_model(self.given or name, revision, *options)
            elif self._model is None or self._stamp != stamp_of(self._model.backbone.tower):
                self._model = adopt_model(self.given)
                self._stamp = stamp_of(self._model.backbone.tower)
            return self._model

    @contextmanager
    def up_to(self, layers: list[int] | None) -> Iterator[None]:
        """Inside this block, load a model only as far as the last of some layers. A model so loaded is then dropped."""
        before, self._blocks = self._blocks, max(layers) if layers else None
        try:
            yield
        finally:
            self._blocks, is_named = before, isinstance(self.given, str | None) and not self._device_map
            if (
                before is None
                and is_named
                and self._model
                and any(own.is_meta for own in self._model.backbone.blocks.parameters())
            ):
                self._model = None

    def rest(self) -> None:
        """Free the memory of a large model that was loaded by name. It is loaded again when it is needed."""
        size = sum(own.nbytes for own in self._model.backbone.module.parameters()) if self._model else 0
        if isinstance(self.given, str | None) and size > _LARGE_BYTES:
            self._model = None
            gc.collect()

    def has_own_embedding(self, name: str, revision: str | None) -> bool:
        """Say whether the given or the named model is a sentence model."""
        from factorize.model.loading import is_sentence_model

        if isinstance(self.given, str | None):
            return is_sentence_model(self.given or name, revision)
        return hasattr(self.given, "transformers_model")  # as a loaded SentenceTransformer has

    def load_embedding(self, name: str, revision: str | None, dtype: str) -> "UnitModel":
        """Return the given sentence model, or else load the named one."""
        from factorize.model.embedder import Embedder
        from factorize.model.unit_models import SentenceEmbeddings

        if not (isinstance(self.given, str | None) or self.has_own_embedding(name, revision)):
            raise FactorizeError(
                f"The run has a sentence model's embeddings. Give {option('model')} as its name or folder."
            )
        with self._lock:
            if self._unit_model is None or not isinstance(self.given, str | None):  # its owner may have changed it
                given = name if self.given is None else self.given
                embedder = Embedder(given, self.device, revision, dtype, self._trust_remote_code)
                self._unit_model = SentenceEmbeddings(embedder)
            return self._unit_model

    def given_embeddings(self, width: int) -> "UnitModel":
        """Return what stands for a model where the user gives the embeddings."""
        from factorize.model.unit_models import GivenEmbeddings

        if self.given is not None:
            raise FactorizeError(f"Given embeddings need no model, so {option('model')} cannot go with them.")
        self._unit_model = self._unit_model or GivenEmbeddings(width)
        return self._unit_model

    def fingerprint(self) -> list[Any]:
        """Return what tells the model that was loaded from any other, its output head included."""
        from factorize.model.identity import weight_checksum

        model = self._model
        assert model, "only a model that has been loaded has a fingerprint"
        identity, with_head = model.identity, model.classifier or model.whole
        return [identity.weights, identity.tokenizer, identity.config, with_head and weight_checksum(with_head)]

    def for_another(self, given: Any) -> "ModelSource":
        """Return the source of another model, which is loaded in the same way."""
        return ModelSource(given, self._device, self._trust_remote_code, self._device_map)

    def _named(self, folder: Folder) -> tuple[str, str | None, str]:
        """Return the name, the commit and the dtype by which a run's model is loaded."""
        stored = folder.manifest.model
        if self.given is None and stored.name.startswith("<"):
            raise FactorizeError(
                f"{folder.name} was made with a model that had no name. Give it again as {option('model')}: a folder "
                "that it is saved in, or in Python the loaded (model, tokenizer)."
            )
        commit = stored.commit if self.given in (None, stored.name) else None
        return locate_model(stored), commit, folder.stage("collect").settings["dtype"]

    def with_own_head(self, folder: Folder) -> "ModelSource":
        """Return the source of the same model with the head that it was saved with. A classifier's is another copy."""
        from factorize.model.loading import labelling_head

        if self._with_own_head is None:
            name, commit, dtype = self._named(folder) if isinstance(self.given, str | None) else ("", None, "")
            head = name and labelling_head(self.given or name, commit, dtype)
            self._with_own_head = self.for_another(self.given) if head else self
            self._with_own_head._head = head
        return self._with_own_head

    def version(self, folder: Folder) -> str | None:
        """Return what tells the model's files from any others, if that is known without loading the model."""
        if not isinstance(self.given, str | None) or folder.manifest.model.base:
            return None
        name, commit, dtype = self._named(folder)
        if (place := Path(self.given or name).expanduser()).is_dir() and not (place / "adapter_config.json").exists():
            return cache.files_key([place, *sorted(filter(Path.is_dir, place.iterdir()))], dtype)
        return commit

    def sentence_model(self, model: "Transformer") -> "Embedder | None":
        """Return a loaded model as the sentence model that it was saved as, if it states its own pooling."""
        from factorize.model.embedder import Embedder
        from factorize.model.loading import is_sentence_model

        if model.name.startswith("<") or not is_sentence_model(model.name, model.origin.commit):
            return None
        return Embedder(model.name, self.device, model.origin.commit, model.dtype, self._trust_remote_code)

    def load_relative(self, folder: Folder) -> "Transformer":
        """Load a model that may differ from the run's in its weights."""
        from factorize.model.identity import check_relative

        folder.require_tokens(_NEEDS_TOKENS)
        return _as_in(folder, check_relative(folder, self.load(*self._named(folder))))

    def load_for(self, folder: Folder) -> "Transformer":
        """Load the model of a run of tokens."""
        folder.require_tokens(_NEEDS_TOKENS)
        return self._checked(folder)

    def _checked(self, folder: Folder) -> "Transformer":
        model = self.load(*self._named(folder))
        stored = replace(folder.manifest.model, states="tokens")
        self._check(folder, stored, model, model.origin.commit, model.origin.base)
        return _as_in(folder, model)

    def load_states_for(self, folder: Folder) -> "StateModel":
        """Load what gives the states of any run: of its tokens, its sentences or its passages."""
        from factorize.model.unit_models import MeanStates

        if (stored := folder.manifest.model).states == "given":
            return self.given_embeddings(stored.width)
        if stored.states == "embedding":
            embedding = self.load_embedding(*self._named(folder))
            self._check(folder, stored, embedding, embedding.identity.commit, None)
            return embedding
        model = self._checked(folder)
        return model if stored.states == "tokens" else MeanStates(model, folder.stage("collect").settings["window"])

    def _check(
        self, folder: Folder, stored: ModelIdentity, model: "StateModel", commit: str | None, base: str | None
    ) -> None:
        from factorize.model.identity import differences, is_same_commit

        different = [size for size in ("depth", "width") if getattr(stored, size) != getattr(model, size)]
        if not different and not is_same_commit(stored, model.name, commit, base):
            different = differences(stored, model.identity)
        if different:
            raise FactorizeError(
                f"The model {model.name} is not the one that {folder.name} was made with, {stored.name}: it "
                f"differs in its {' and '.join(different)}. Give the original with {option('model')}, or make a "
                "new run."
            )

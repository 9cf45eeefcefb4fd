"""What gives a new run its states: a model's tokens, their mean, a sentence model, or the user's embeddings."""

from typing import TYPE_CHECKING, Any

from factorize.config import Settings
from factorize.corpus.reading import Corpus
from factorize.corpus.sentences import split_sentences
from factorize.errors import FactorizeError, option, setting
from factorize.pipeline.job import Job
from factorize.pipeline.masking import masked_share
from factorize.pipeline.settings import collect_settings

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel
    from factorize.model.transformer import Transformer

_SAMPLE, _CHARACTERS = 1000, 2000  # the passages that decide the unit, and how much of each is read
_SHORT = 2.5  # sentences. Passages with no more on average, such as tweets, lose their sense when they are split.
_FOR_TOKENS = ("states", "special_states", "special_tokens", "masked_share")
_FOR_TRANSFORMERS = ("window", "device_map", "site", "sink_token")
_FOR_MODELS = ("layers", "revision", "dtype", "roles")


def _refuse(asked: dict[str, Any], names: tuple[str, ...], what: str) -> None:
    if idle := [name for name in names if name in asked]:
        raise FactorizeError(f"{setting(idle[0])} does nothing for {what}. Leave it out.")


def _choose_unit(corpus: Corpus, settings: Settings) -> str:
    head = corpus.head(settings, _SAMPLE)
    sentences = sum(len(split_sentences(passage.words[:_CHARACTERS])) for passage in head)
    return "passage" if sentences <= _SHORT * len(head) else "sentence"


def _for_given(corpus: Corpus, asked: dict[str, Any], job: Job) -> tuple["StateModel", Settings]:
    _refuse(job.asked, (*_FOR_TOKENS, *_FOR_TRANSFORMERS, *_FOR_MODELS), "given embeddings")
    if job.asked.get("unit", "auto") not in ("auto", "passage"):
        raise FactorizeError(f"{option('embeddings')} has one embedding for each row, so the unit must be passage.")
    if job.ranks.size > 1:
        raise FactorizeError("Given embeddings need no model, so one process is enough. Run it without torchrun.")
    if not (head := corpus.head(Settings(**asked), 1)):
        raise corpus.empty()
    model = job.model.given_embeddings(len(head[0].vector))
    # Nothing could compute a state again, so all are stored unless the user says otherwise.
    return model, collect_settings(
        {"disk_budget": 2**62, **asked, "unit": "passage", "handles": "keep", "layers": [1], "sink_token": "none"},
        model,
    )


def _viewed(model: "Transformer", asked: dict[str, Any]) -> tuple["Transformer", Settings]:
    """Return a model as the run reads it, and the settings of `collect`."""
    from factorize.model.fitness import choose_sink_token

    settings = Settings(**asked)
    if settings.sink_token == "newline" and not model.causal:
        raise FactorizeError(f"{setting('sink_token', 'newline')} is for causal models, and {model.name} is none.")
    if asked.get("masked_share") and settings.unit == "token" and not masked_share(settings, model):
        raise FactorizeError(f"{setting('masked_share')} does nothing for {model.name}, which does not predict masks.")
    sink_token = choose_sink_token(model) if settings.sink_token == "auto" else settings.sink_token
    view = model.viewed(settings.site, sink_token)
    return view, collect_settings({**asked, "sink_token": sink_token}, view)


def load_states_source(
    corpus: Corpus, asked: dict[str, Any], has_chats: bool, job: Job
) -> tuple["StateModel", Settings]:
    """Return what gives the states, and the settings of `collect`. `asked` includes what another run passes on."""
    from factorize.model.unit_models import MeanStates

    if corpus.embeddings:
        return _for_given(corpus, asked, job)
    settings = Settings(**asked)
    named = settings.model, settings.revision, settings.dtype
    if has_chats or settings.roles:
        asked = {"special_tokens": "model", **asked}
    if settings.unit == "token":
        if settings.handles == "skip":
            raise FactorizeError(
                f"{setting('handles', 'skip')} is for sentences and passages. Give {setting('handles', 'keep')}."
            )
        return _viewed(job.model.load(*named), asked)
    _refuse(job.asked, _FOR_TOKENS, "sentences and passages")
    if settings.unit == "auto":
        asked = {**asked, "unit": _choose_unit(corpus, settings)}
    if settings.site == "residual" and job.model.has_own_embedding(settings.model, settings.revision):
        embedding = job.model.load_embedding(*named)
        if settings.layers in (None, [embedding.depth]):  # For other layers, it counts as any model.
            _refuse(job.asked, _FOR_TRANSFORMERS, "a sentence model's own embedding")
            return embedding, collect_settings({**asked, "layers": [embedding.depth], "sink_token": "none"}, embedding)
    model, settings = _viewed(job.model.load(*named), asked)
    return MeanStates(model, settings.window or 0), settings

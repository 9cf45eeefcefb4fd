"""Making a new run's folder and text from a corpus and a model, after the checks that can be made early."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from factorize.config import PathLike, Settings, current_defaults
from factorize.corpus.chats import TEMPLATE_ROLE, looks_like_a_chat
from factorize.corpus.passages import Passage
from factorize.corpus.reading import Corpus
from factorize.corpus.sample import WindowSample, choose_held_out, choose_stored
from factorize.corpus.windows import Window
from factorize.errors import FactorizeError, option, setting, warn
from factorize.model.cutting import cutter_for
from factorize.pipeline import forecast
from factorize.pipeline.dominance import harm
from factorize.pipeline.imported import best_reading, check_states_stored, import_settings, with_own_encoder
from factorize.pipeline.job import Job
from factorize.pipeline.masking import OF_A_WINDOW, masked_share
from factorize.pipeline.settings import stage_values, train_settings
from factorize.pipeline.states_source import load_states_source
from factorize.pipeline.stream import sample_tokens
from factorize.pipeline.untrained import inherited_settings, reused_dictionary
from factorize.progress import Progress, silent
from factorize.store.corpus_places import remember_corpus
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.layout import LAYOUT, Layout, count_shards, cut_shards, shard_name
from factorize.store.manifest import CorpusRecord, Manifest
from factorize.store.partial_passages import write_partial_marks
from factorize.store.parts import part_of
from factorize.store.states import bytes_per_token
from factorize.store.text import text_arrays
from factorize.store.writer import Writer, create_folder

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel
    from factorize.model.tokenizer import Tokenizer


# A crash loses at most one shard, and a few shards are in memory at a time.
SHARD_BYTES = 128 << 20
_SHARD_TOKENS = (1024, 16_384)
_MOST_SHARDS = 20_000  # the most shards of text and of codes, so that the manifest stays quick to read
_FILE_OVERHEAD = 4096
_TRIED_UNITS = 128


def _check_roles(asked: list[str], found: set[str]) -> None:
    if absent := [role for role in asked if role not in found]:
        roles = ", ".join(sorted(found))
        message = f"{setting('roles')} names {absent[0]!r}, and no message has that role. The roles are: {roles}."
        if len(absent) == len(asked):
            raise FactorizeError(message)
        warn(message)


def screen(passages: Iterable[Passage], settings: Settings, tokenizer: "Tokenizer | None") -> Iterator[Passage]:
    """Yield the passages, and refuse or warn of those that the settings do not fit. Only tokens have a `tokenizer`."""
    roles, is_hinted = {TEMPLATE_ROLE} if tokenizer else set(), settings.special_tokens == "model"
    has_seen_printed_chat = False
    for passage in passages:
        if passage.chat:
            if tokenizer and settings.special_tokens != "model":
                raise FactorizeError(f"{passage.place} is a chat, which needs {setting('special_tokens', 'model')}.")
            roles.update(passage.chat.roles)
            yield passage
            continue
        if not has_seen_printed_chat and looks_like_a_chat(passage.text):
            has_seen_printed_chat = True
            warn(
                f"{passage.place} looks like a chat that was saved as a string, and it is read as plain text. Put it "
                "into a column named `messages`, so that it goes through the model's chat template."
            )
        if settings.roles:
            raise FactorizeError(
                f"{setting('roles')} chooses among the messages of chats, and {passage.place} is plain text. Give rows "
                f"with `messages`, or leave {setting('roles')} out."
            )
        if tokenizer and not is_hinted and (token := tokenizer.special_in(passage.text)):
            is_hinted = True
            warn(
                f"{passage.place} holds {token}, one of the model's special tokens, and it is read as ordinary "
                "characters. If the model should see it as that token, as in a chat, add "
                f"{setting('special_tokens', 'model')}."
            )
        yield passage
    if roles - {TEMPLATE_ROLE}:
        _check_roles(settings.roles or [], roles)


def _new_sample(settings: Settings) -> WindowSample:
    return WindowSample(settings.max_tokens, settings.data_seed, settings.sample)


def _read_sample(sample: WindowSample, corpus: Corpus, settings: Settings, model: "StateModel", job: Job) -> Layout:
    assert settings.window and settings.layers
    numbers, passages = count(), screen(corpus.passages(settings), settings, getattr(model, "tokenizer", None))
    unit = f"{settings.unit}s"

    def reporting(window: Window) -> Window:
        """Report progress by windows, because one passage may be a whole book."""
        if next(numbers) % 256 == 0:
            job.report(Progress("read", sample.seen_tokens, None, unit))
        return window

    for passage, windows in cutter_for(settings, model).passages(passages):
        sample.add(passage, map(reporting, windows))
    job.report(Progress("read", sample.seen_tokens, sample.seen_tokens, unit))
    lengths, documents = sample.finish()
    if sample.seen_tokens == 0:
        raise corpus.empty()
    for line in corpus.summary():
        job.say("plan", line)
    if len(lengths) == 0:
        limit = setting("max_tokens", settings.max_tokens)
        raise FactorizeError(
            f"{limit} is less than one {'passage' if settings.sample == 'passages' else 'window'}. Raise it."
        )
    if settings.sample == "passages" and sample.is_sampled and 2 * lengths.sum() < (settings.max_tokens or 0):
        warn(
            f"The sample has only {lengths.sum():,} tokens, since the next passage is too long to fit whole. Raise "
            f"{setting('max_tokens')}, or split such passages."
        )
    held_out = choose_held_out(lengths, documents, settings.data_seed)
    size = bytes_per_token(len(settings.layers), model.width)
    shard_tokens = int(np.clip(SHARD_BYTES // size, *_SHARD_TOKENS))
    masks = masked_share(settings, model)  # Their states have a file of their own.
    for_states = settings.disk_budget - _FILE_OVERHEAD * (2 if masks else 1)
    affordable = int(for_states // (size * (1 + masks) + _FILE_OVERHEAD / shard_tokens))
    if settings.states == "stream" or (settings.states == "auto" and lengths.sum() > affordable):
        affordable = min(affordable, sample_tokens(len(settings.layers)))
    stored = np.flatnonzero(choose_stored(lengths, held_out, affordable, settings.data_seed))
    shard_bounds = cut_shards(lengths, max(shard_tokens, int(lengths.sum()) // _MOST_SHARDS))
    return Layout(lengths, held_out, stored, shard_bounds, cut_shards(lengths[stored], shard_tokens))


def _write_text(folder: Folder, sample: WindowSample, layout: Layout) -> None:
    windows = iter(sample)
    if sample.is_sampled and folder.settings("collect").sample != "passages":
        write_partial_marks(folder, sample.partial_marks())
    with Writer(folder) as writer:
        writer.put(LAYOUT, layout.arrays())  # first, because this fails if the run already has a different layout
        for shard, size in enumerate(np.diff(layout.shard_bounds)):
            part = list(islice(windows, size))
            if not writer.has(name := shard_name("text", shard)):
                writer.put(name, text_arrays(part, [window.sources for window in part]))
        writer.wait()
        if folder.is_finished("collect"):
            writer.relist("collect")


def _has_text(folder: Folder) -> bool:
    if folder.is_finished("collect"):
        return not any(folder.problem(name) for name in folder.stage("collect").files if part_of(name) != "states")
    with Writer(folder) as writer:
        return writer.has(LAYOUT) and all(writer.has(shard_name("text", n)) for n in range(count_shards(folder)))


def _try_a_batch(sample: WindowSample, model: "StateModel", layers: list[int]) -> tuple[np.ndarray, float]:
    """Return the states of some typical windows, and the seconds per token. It raises an error for NaN states."""
    from factorize.model.transformer import Transformer, plan_batches

    ids = [window.ids for window in islice(sample, 500)]
    if isinstance(model, Transformer):
        passes = max(1, model.parallel_passes())
        batch_tokens = min(model.batch_tokens, 768) if passes == 1 else model.parallel_batch_tokens(0)
        batches = plan_batches(model.sizes(ids), batch_tokens)
        ids = [ids[number] for batch in batches[max(0, len(batches) - passes) // 2 :][:passes] for number in batch]
        model.plan(model.sizes(ids), batch_tokens)  # This tests the model's batching, which must not be timed.
    else:
        ids = ids[:_TRIED_UNITS]
    model.states_on("cpu", ids[: 1 + len(ids) // 2], layers, in_bulk=True)  # This sets up memory and kernels.
    started = time.perf_counter()
    states = model.states_on("cpu", ids, layers, in_bulk=True).numpy()
    return states, (time.perf_counter() - started) / states.shape[1]


def create(corpus: Corpus, out: PathLike, job: Job) -> Folder:
    asked, source = job.asked, find_run(job.asked["dictionary"]) if "dictionary" in job.asked else None
    if source:
        asked = inherited_settings(source, asked, job.model.given is not None)
    has_chats = corpus.check(Settings(**asked))
    job.report(Progress("load", unit="models", message="the model"))
    model, settings = load_states_source(corpus, asked, has_chats, job)
    layers = settings.layers or []
    dictionary = reused_dictionary(source, model.identity, layers, settings.allow_other_model) if source else None
    imported = job.imported and import_settings(job.imported, asked, current_defaults(), layers, model.width)
    job.report(Progress("load", 1, 1, "models"))

    with _new_sample(settings) as sample:
        if settings.states == "auto" and (
            source or imported or settings.unit != "token" or settings.encoder == "per-tier"
        ):
            settings = replace(settings, states="store")
        layout = _read_sample(sample, corpus, settings, model, job)
        if settings.states == "auto":
            settings = replace(settings, states="store" if len(layout.stored) == len(layout.lengths) else "stream")
        later = settings
        if dictionary:
            later = replace(settings, factors=len(dictionary.atoms), encoder=dictionary.encoder)
        elif imported:
            check_states_stored(layout)
            later = imported
        elif "train" in job.stages:
            later = train_settings(asked, current_defaults(), layout, settings, model.width)
        states, token_seconds = _try_a_batch(sample, model, layers)
        if not (dictionary or imported) and (warning := harm(states, settings.normalize)):
            warn(warning)
        if job.imported and job.imported.parameters:  # its encoder is known already, and is what will be timed
            dictionary = with_own_encoder(best_reading(job.imported, states[0], asked), states, layers, later)
        size, coding = forecast.collect_bytes(layout, bytes_per_token(len(layers), model.width)), None
        if "encode" in job.stages:
            if job.report is not silent:
                coding = forecast.time_coding(states, later, dictionary, job.model.device)
            size += forecast.code_bytes(layout, len(layers), later, coding.nonzeros if coding else later.sparsity)
        remedy = f"lower {setting('disk_budget')} or {setting('max_tokens')}"
        forecast.check_disk_space(Path(out).expanduser(), size, remedy)
        masks, later = masked_share(settings, model) / OF_A_WINDOW, replace(later, states=settings.states)
        alone = forecast.stage_seconds(layout, len(layers), later, token_seconds, masks, coding)
        seconds = {stage: own / job.ranks.size for stage, own in alone.items()}
        job.say("plan", forecast.describe(layout, len(layers), settings.unit, seconds, size))

        files = list(corpus.names.values())
        record = CorpusRecord(corpus.fingerprint(), files, sample.seen_tokens, layout.tokens, len(layout.lengths))
        origin, frozen = job.imported.origin if job.imported else None, stage_values(settings, "collect")
        folder = create_folder(
            out, Manifest.of_new_run(model.identity, record, origin, frozen, job.asked), corpus.files
        )
        _write_text(folder, sample, layout)
    if settings.unit != "token" and corpus.files:
        remember_corpus(record, corpus.files)
    return folder


def resume(corpus: Corpus | None, folder: Folder, job: Job) -> None:
    """Check that the corpus is the run's own, and write the run's text again if it is unfinished or damaged."""
    folder.require_part("corpus")
    settings, has_text = folder.settings("collect"), _has_text(folder)
    is_given = folder.manifest.model.states == "given"
    if corpus and is_given != bool(corpus.embeddings):
        made = "with" if is_given else "without"
        raise FactorizeError(
            f"{folder.name} was made {made} {option('embeddings')}. Do the same, or give another {option('out')}."
        )
    if corpus is None:
        if has_text and not is_given:
            return
        cause = "has no model that could embed its text" if has_text else "has unfinished or damaged text"
        raise FactorizeError(
            f"{folder.name} {cause}, so its corpus is needed: `{folder.command('collect', with_corpus=True)}`."
        )
    with _new_sample(settings) as sample:
        layout = None
        if has_text and not is_given:  # Given embeddings are needed again, for any states that are missing.
            for _ in corpus.passages(settings):
                pass
        else:
            layout = _read_sample(sample, corpus, settings, job.model.load_states_for(folder), job)
        if corpus.fingerprint() != folder.manifest.corpus.fingerprint:
            files = folder.manifest.corpus.files
            origin = ", ".join(files[:3]) + (", ..." if files[3:] else "") if files else "texts from Python"
            raise FactorizeError(
                f"{folder.name} was made from another corpus ({origin}): the content differs. "
                f"Give another {option('out')}."
            )
        if layout:
            _write_text(folder, sample, layout)

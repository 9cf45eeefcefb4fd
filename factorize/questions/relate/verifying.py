"""Testing a finding's name itself. A model says of some testing rows whether the name is true of them.

A factor may go with the outcome for another reason than its name gives, so the effect is estimated again from these
marks. Half of the judged rows have the factor, and each is weighted by how many rows it stands for. The outcome of all
rows is known, so only the marked rows' mean has to be estimated.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.stats.multitest import multipletests

from factorize.errors import FactorizeError, first_line, option
from factorize.factors.descriptions import BY_PHRASE
from factorize.progress import Progress, Report
from factorize.questions.describe.llm_descriptions import announcement
from factorize.questions.describe.llm_server import BadReply, LlmServer, LlmSettings
from factorize.questions.describe.llm_tasks import EXCERPTS_PER_REQUEST, verdicts
from factorize.questions.relate.effects import LEVEL
from factorize.questions.relate.findings import Testing
from factorize.questions.relate.halves import FEWEST_CLUSTERS
from factorize.questions.relate.result import Effect, Finding, Verified
from factorize.tables.kinds import NUMBER
from factorize.tables.table import Table

Judge = Callable[[str, list[str]], np.ndarray]  # It takes a claim and texts, and says of which the claim is true.
_PAIR_TOKENS, _CLAIM_CHARACTERS, _BATCH = 256, 300, 8
_PART_CHARACTERS = 1500  # of a text that a language model judges at once
_MOST_MARKED = 0.95


class Entailment:
    """A model that says whether a text entails a claim. A long text is read in parts, and one part is enough."""

    def __init__(self, name: str, device: str) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        from factorize.model.loading import quietly

        place = str(Path(name).expanduser()) if name.startswith("~") else name
        try:
            with quietly():
                self._tokenizer = AutoTokenizer.from_pretrained(place, trust_remote_code=False)
                model = AutoModelForSequenceClassification.from_pretrained(
                    place, dtype="float32", trust_remote_code=False
                )
        except Exception as error:  # the Hub client, the config, the tokenizer and the weights each have their own
            raise FactorizeError(
                f"The model {name!r} of {option('verify')} cannot be loaded: {first_line(error)}"
            ) from None
        labels = {str(label).lower(): int(number) for number, label in model.config.id2label.items()}
        if not (entails := [number for label, number in labels.items() if label.startswith("entail")]):
            raise FactorizeError(
                f"{name} has no label `entailment`; it has {', '.join(labels)[:100]}. Give {option('verify')} an "
                "entailment model, such as facebook/bart-large-mnli."
            )
        self._model, self._entails = model.to(device).eval(), entails[0]
        self._length = min(
            _PAIR_TOKENS,
            self._tokenizer.model_max_length,
            getattr(model.config, "max_position_embeddings", _PAIR_TOKENS),
        )

    def __call__(self, claim: str, texts: list[str]) -> np.ndarray:
        import torch

        from factorize.model.products import fast_matmul

        if len(self._tokenizer(claim)["input_ids"]) > self._length - 8:
            raise FactorizeError(f"The claim {claim[:40]!r} leaves the model of {option('verify')} no room for a text.")
        cut: Any = {"truncation": "only_first", "max_length": self._length, "return_overflowing_tokens": True}
        pairs = self._tokenizer(texts, [claim] * len(texts), split_special_tokens=True, **cut)
        owners, marks = np.array(pairs.pop("overflow_to_sample_mapping")), np.zeros(len(texts), bool)
        order = np.argsort([*map(len, pairs["input_ids"])], kind="stable")
        for batch in np.array_split(order, -(-len(order) // _BATCH)):
            inputs = self._tokenizer.pad(
                {name: [own[at] for at in batch] for name, own in pairs.items()}, return_tensors="pt"
            )
            with torch.inference_mode(), fast_matmul(self._model.device):
                logits = self._model(**inputs.to(self._model.device)).logits
            marks[owners[batch[(logits.argmax(dim=1) == self._entails).numpy(force=True)]]] = True
        return marks


def _llm_judge(server: LlmServer) -> Judge:
    def judge(claim: str, texts: list[str]) -> np.ndarray:
        cuts = [(at, start) for at, text in enumerate(texts) for start in range(0, len(text), _PART_CHARACTERS)]
        parts = [" ".join(texts[at][start : start + _PART_CHARACTERS].split()) for at, start in cuts]
        requests = [parts[first : first + EXCERPTS_PER_REQUEST] for first in range(0, len(parts), EXCERPTS_PER_REQUEST)]
        with ThreadPool(server.settings.concurrency) as pool:
            answers = pool.map(lambda some: verdicts(server, "detection", claim, some), requests)
        return np.bincount([at for at, _ in cuts], np.concatenate(answers), len(texts)) > 0

    return judge


def _claim(finding: Finding) -> str | None:
    if not (finding.naming and finding.naming.text):
        return None
    if finding.naming.by != BY_PHRASE:
        return finding.naming.text[:_CLAIM_CHARACTERS]
    return f"This text mentions {(finding.naming.phrase or '').replace(', ', ' or ')}."


def _effect(
    residual: np.ndarray, rows: np.ndarray, weights: np.ndarray, clusters: np.ndarray, share: float
) -> Effect | None:
    """Return the effect of a claim that is true of some sampled `rows`, which stand for a `share` of all.

    The residuals of all rows have a mean of zero, so the marked rows' mean also gives that of the others.
    """
    groups = np.unique(clusters[rows], return_inverse=True)[1]
    if len(np.unique(groups)) < FEWEST_CLUSTERS or share > _MOST_MARKED:
        return None
    weights = weights / weights.sum()
    mean, by_cluster = weights @ residual[rows], np.bincount(groups, weights)
    robust = np.linalg.norm(np.bincount(groups, weights * (residual[rows] - mean)))
    error = max(robust, residual.std() * np.linalg.norm(weights), 1e-300) / (1 - share)
    student, size = stats.t(max(1 / np.square(by_cluster).sum() - 1, 1)), float(mean / (1 - share))
    margin = float(student.isf(LEVEL / 2) * error)
    return Effect(size, [size - margin, size + margin], float(2 * student.sf(abs(size) / error)))


def _verify_one(
    testing: Testing, table: Table, finding: Finding, claim: str, judge: Judge, by: str, count: int
) -> Verified:
    at = [group.factors[0] for group in testing.groups].index(finding.factor)
    is_present, random = testing.strengths[:, at] >= 1, np.random.default_rng(finding.factor)
    having = random.permutation(np.flatnonzero(is_present))[: count // 2]
    lacking = random.permutation(np.flatnonzero(~is_present))[: count - len(having)]
    weights = np.repeat(
        [is_present.sum() / len(having), (~is_present).sum() / len(lacking)], [len(having), len(lacking)]
    )
    rows = np.concatenate([having, lacking])
    order, marks = random.permutation(len(rows)), np.zeros(len(rows), bool)  # so that a row's place tells nothing
    marks[order] = judge(claim, [table.passages[text].words for text in testing.units.texts[rows[order]]])
    share, residual = float(weights @ marks / weights.sum()), testing.basis.residual(testing.outcome_of(at))
    effect = _effect(residual, rows[marks], weights[marks], testing.units.clusters, share)
    if effect and testing.target.kind != NUMBER:
        size, *interval = np.clip([effect.size, *effect.interval], -1, 1).tolist()
        effect = Effect(size, interval, effect.p)
    return Verified(by, claim, len(rows), share, float(marks[: len(having)].mean()), effect)


def verify(
    findings: list[Finding],
    testing: Testing,
    table: Table,
    judge: "Entailment | LlmSettings",
    by: str,
    count: int,
    report: Report,
) -> list[Finding]:
    """Return the findings, each that has a name with its test on `count` rows."""
    claims = {finding.factor: claim for finding in findings if (claim := _claim(finding))}

    def test_all(own: Judge) -> dict[int, Verified]:
        found: dict[int, Verified] = {}
        for finding in (finding for finding in findings if finding.factor in claims):
            report(Progress("verify", len(found), len(claims), "names"))
            found[finding.factor] = _verify_one(testing, table, finding, claims[finding.factor], own, by, count)
        report(Progress("verify", len(found), len(claims), "names"))
        return found

    if isinstance(judge, Entailment):
        found = test_all(judge)
    else:
        report(Progress("verify", message=announcement(judge, len(claims) * -(-count // EXCERPTS_PER_REQUEST))))
        try:
            with closing(LlmServer(judge)) as server:
                found = test_all(_llm_judge(server))
        except BadReply as error:
            raise FactorizeError(
                f"The names could not be verified, because {error}. Ask again, or use another model."
            ) from None
    corrected = multipletests([own.effect.p if own.effect else 1 for own in found.values()] or [1], method="holm")[1]
    for (factor, own), p in zip([*found.items()], corrected.tolist(), strict=False):
        found[factor] = replace(own, effect=own.effect and replace(own.effect, p=p))
    return [replace(finding, verified=found.get(finding.factor)) for finding in findings]

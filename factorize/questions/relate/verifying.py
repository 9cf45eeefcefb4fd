"""Testing a finding's name itself. A model says of some testing rows whether the name is true of them.

A factor may go with the outcome for another reason than its name gives, so the effect is estimated again from these
marks. Judging is slow, so only the rows that share most words with the name are judged. The factor has no say in that.
The marked rows are compared with all others, so an effect is a little too small if the name is true of many more.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from factorize.errors import FactorizeError, first_line, option
from factorize.factors.descriptions import BY_PHRASE
from factorize.progress import Progress, Report
from factorize.questions.describe.llm_descriptions import announcement
from factorize.questions.describe.llm_server import BadReply, LlmServer, LlmSettings
from factorize.questions.describe.llm_tasks import EXCERPTS_PER_REQUEST, verdicts
from factorize.questions.describe.phrases import stems
from factorize.questions.relate.effects import estimate_effects, holm
from factorize.questions.relate.findings import Testing
from factorize.questions.relate.result import Finding, Verified
from factorize.tables.kinds import NUMBER
from factorize.tables.table import Table

Judge = Callable[[str, list[str]], np.ndarray]  # It takes a claim and texts, and says of which the claim is true.
_PAIR_TOKENS, _CLAIM_CHARACTERS, _BATCH = 256, 300, 8
_PART_CHARACTERS = 1500  # of a text that a language model judges at once


class Entailment:
    """A model that says whether a text entails a claim. A long text is read in parts, and one part is enough."""

    def __init__(self, name: str, device: str) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        from factorize.model.load_errors import quietly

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
            marks[owners[batch[(logits.softmax(dim=1)[:, self._entails] > 0.5).numpy(force=True)]]] = True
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


def _claim(finding: Finding) -> tuple[str, str] | None:
    """Return a finding's name as the words that find rows, and as the sentence that is judged."""
    if not (finding.naming and finding.naming.text):
        return None
    if finding.naming.by != BY_PHRASE:
        return finding.naming.text, finding.naming.text[:_CLAIM_CHARACTERS]
    # An entailment model holds that half of all texts "mention" almost anything. It is stricter about a topic.
    return finding.naming.phrase or "", f'The topic is "{finding.naming.phrase}".'


class _Verifier:
    def __init__(self, testing: Testing, table: Table, by: str, count: int) -> None:
        self._testing, self._by, self._count = testing, by, count
        self._texts = [table.passages[text].words for text in testing.units.texts]
        self._weigher = TfidfVectorizer(analyzer=stems, binary=True, dtype=np.float32)
        self._vectors = self._weigher.fit_transform(self._texts)

    def test(self, finding: Finding, name: str, claim: str, judge: Judge) -> Verified:
        testing, random = self._testing, np.random.default_rng(finding.factor)
        at = [group.factors[0] for group in testing.groups].index(finding.factor)
        likeness = self._vectors @ self._weigher.transform([name]).toarray()[0]
        nearest = np.lexsort([random.random(len(likeness)), -likeness])[: self._count]
        rows, marks = random.permutation(nearest), np.zeros(len(likeness), bool)  # A row's place tells nothing.
        marks[rows] = judge(claim, [self._texts[row] for row in rows])
        outcome, are_shares = testing.outcome_of(at)[:, None], testing.target.kind != NUMBER
        [effect] = estimate_effects(
            marks[:, None], outcome, np.zeros(1, int), testing.basis, testing.units.clusters, are_shares
        )
        agreement = float((testing.strengths[marks, at] >= 1).sum() / max(marks.sum(), 1))
        return Verified(self._by, claim, len(rows), int(marks.sum()), agreement, effect)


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

    verifier = _Verifier(testing, table, by, count)

    def test_all(own: Judge) -> dict[int, Verified]:
        found: dict[int, Verified] = {}
        for finding in (finding for finding in findings if finding.factor in claims):
            report(Progress("verify", len(found), len(claims), "names"))
            found[finding.factor] = verifier.test(finding, *claims[finding.factor], own)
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
    corrected = holm([own.effect.p if own.effect else 1 for own in found.values()])
    for (factor, own), p in zip([*found.items()], corrected.tolist(), strict=True):
        found[factor] = replace(own, effect=own.effect and replace(own.effect, p=p))
    return [replace(finding, verified=found.get(finding.factor)) for finding in findings]

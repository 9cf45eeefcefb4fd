"""Findings with their factors' labels and descriptions, as the run has them now."""

from dataclasses import replace

from factorize.analysis.descriptions import description_of
from factorize.relating.result import Finding, Relation
from factorize.store.reader import Reader


def with_names(found: Relation, reader: Reader) -> Relation:
    labels = reader.labels.read()

    def named(finding: Finding) -> Finding:
        return replace(finding, label=labels.get(finding.factor), description=description_of(reader, finding.factor))

    return replace(found, findings=[*map(named, found.findings)], unconfirmed=[*map(named, found.unconfirmed)])

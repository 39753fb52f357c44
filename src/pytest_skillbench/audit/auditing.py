"""Audits corpora: gathers the facts about each, and hands them to the checks."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pytest_skillbench.analysis.families import group
from pytest_skillbench.audit import integrity, label_checks
from pytest_skillbench.audit.checks import TITLES, Audit, Check
from pytest_skillbench.audit.inspection import (
    UnitFacts,
    files_beside_units,
    inspect,
    main_text,
    policy_for,
)
from pytest_skillbench.audit.label_checks import Comparable, overlap
from pytest_skillbench.audit.leaks import leaks
from pytest_skillbench.audit.oracle import oracle_checks
from pytest_skillbench.audit.stored_runs import history_checks
from pytest_skillbench.corpora.datasets import Dataset, load_datasets
from pytest_skillbench.corpora.download.receipt import matches_receipt
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import Content, Corpus, count_labels
from pytest_skillbench.runs.record import corpus_digest, git_commit
from pytest_skillbench.runs.survey import Surveyed, survey
from pytest_skillbench.store.database import Store


@dataclass(frozen=True, slots=True)
class _Subject:
    name: str
    corpus: Corpus
    dataset: Dataset
    surveyed: list[Surveyed]


def audit_corpora(
    specs: Sequence[str], rootdir: Path, store: Store, kinds: Sequence[str] = ("skill",)
) -> list[Audit]:
    subjects = _subjects(specs, rootdir, kinds)
    comparable = _comparable(subjects) if len(subjects) > 1 else {}
    commit = git_commit(rootdir)
    audits = []
    for subject in subjects:
        others = {name: units for name, units in comparable.items() if name != subject.name}
        shared = overlap(comparable.get(subject.name, ()), others)
        audits.append(_audit(subject, shared, store, commit))
    return audits


def _subjects(specs: Sequence[str], rootdir: Path, kinds: Sequence[str]) -> list[_Subject]:
    loaded = [(spec, load_corpus(spec, rootdir, kinds)) for spec in specs]
    distinct = {corpus.info.location: (spec, corpus) for spec, corpus in loaded}.values()
    names = Counter(corpus.info.name for _, corpus in distinct)
    datasets = load_datasets(rootdir)
    return [
        _Subject(
            name=corpus.info.name if names[corpus.info.name] == 1 else spec,
            corpus=corpus,
            dataset=_dataset(spec, corpus, datasets),
            surveyed=survey(corpus, corpus.units),
        )
        for spec, corpus in distinct
    ]


def _dataset(spec: str, corpus: Corpus, known: dict[str, Dataset]) -> Dataset:
    """The entry that it was read by, whether that was given by name or by path."""
    dataset = known.get(corpus.info.name, Dataset())
    is_at_its_path = dataset.path and dataset.path.resolve() == Path(corpus.info.location)
    return dataset if spec == corpus.info.name or is_at_its_path else Dataset()


def _audit(subject: _Subject, shared: Check, store: Store, commit: str | None) -> Audit:
    corpus = subject.corpus
    units = [it.planned for it in subject.surveyed]
    facts = [inspect(corpus, it) for it in subject.surveyed]
    counts = count_labels(unit.label for unit in units)
    policy, digest = policy_for(counts), corpus_digest(units)
    leak_checks, guessers = leaks(facts)
    checks = [
        *oracle_checks(corpus, subject.surveyed, policy),
        *_integrity_checks(subject, facts),
        label_checks.provenance(units),
        label_checks.contradictions(units),
        label_checks.duplicates(units),
        label_checks.families(units),
        label_checks.size(units, policy),
        shared,
        *leak_checks,
        *history_checks(corpus, digest, store),
    ]
    by_id = {check.id: check for check in checks}
    return Audit(
        corpus=subject.name,
        digest=digest,
        revision=corpus.info.revision,
        citation=corpus.info.citation,
        commit=commit,
        audited_on=datetime.now(UTC).date(),
        labels=counts,
        effective_size=label_checks.effective_size(units),
        guessers=tuple(guessers),
        checks=tuple(by_id[check_id] for check_id in TITLES),
    )


def _integrity_checks(subject: _Subject, facts: Sequence[UnitFacts]) -> list[Check]:
    corpus, dataset = subject.corpus, subject.dataset
    source = None if dataset.path else dataset.source
    return [
        integrity.checksum(
            pinned=bool(source and source.pinned),
            unchanged=matches_receipt(Path(corpus.info.location)) if source else None,
        ),
        integrity.counts(facts, dataset.expected),
        integrity.warnings(corpus.info.warnings),
        integrity.unusable_units(facts),
        integrity.debris(facts),
        integrity.links(facts),
        integrity.pytest_files(facts, files_beside_units(corpus)),
    ]


def _comparable(subjects: Sequence[_Subject]) -> dict[str, list[Comparable]]:
    """Each corpus's readable units, grouped across all the corpora by their main text."""
    holders: dict[str, tuple[Content, Sequence[str]]] = {}

    def text_key(it: Surveyed, hide: Sequence[str]) -> str:
        text = main_text(it.unit.content, hide)
        key = hashlib.sha256(text).hexdigest() if text else it.planned.digest or ""
        holders[key] = (it.unit.content, hide)
        return key

    keyed = {
        subject.name: [
            (it.planned, text_key(it, it.unit.hide)) for it in subject.surveyed if not it.rejection
        ]
        for subject in subjects
    }
    near = group(list(holders), lambda key: main_text(*holders[key]))
    return {
        name: [Comparable(unit, near.get(key, key)) for unit, key in units]
        for name, units in keyed.items()
    }

"""Audits corpora: gathers the facts about each, and hands them to the checks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pytest_skillbench.audit import integrity, label_checks
from pytest_skillbench.audit.checks import TITLES, Audit, Check, combined
from pytest_skillbench.audit.inspection import (
    UnitFacts,
    files_beside_units,
    inspect,
    policy_for,
)
from pytest_skillbench.audit.leaks import leaks, telling_lines
from pytest_skillbench.audit.oracle import oracle_checks
from pytest_skillbench.audit.stored_runs import history_checks
from pytest_skillbench.corpora.datasets import Dataset, load_datasets
from pytest_skillbench.corpora.download.fetch import matches_receipt
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import AS_PUBLISHED, Corpus, count_labels
from pytest_skillbench.runs.record import corpus_digest, git_commit, git_dirty
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.runs.survey import before_any_run, survey
from pytest_skillbench.store.database import Store


@dataclass(frozen=True, slots=True)
class _AuditedCorpus:
    name: str
    corpus: Corpus
    dataset: Dataset
    parts: dict[str, tuple[Corpus, Dataset]]
    """The datasets that it joins, or else itself."""
    surveyed: list[Task]

    @property
    def labelled(self) -> list[Task]:
        """The other units are checked only for whether they are whole and safe to keep."""
        return [it for it in self.surveyed if it.unit.is_labelled]


@before_any_run()
def audit_corpora(
    specs: Sequence[str],
    rootdir: Path,
    store: Store,
    kinds: Sequence[str] = ("skill",),
    reports: Sequence[Path] = (),
) -> list[Audit]:
    """Audits each corpus. ``reports`` are the audit's files, which leave a checkout clean."""
    subjects = list(_subjects(specs, rootdir, kinds))
    surveys = {subject.name: subject.labelled for subject in subjects}
    comparable = label_checks.comparable(surveys) if len(subjects) > 1 else {}
    read = [place for it in subjects for part in it.parts.values() for place in _places(*part)]
    commit, dirty = git_commit(rootdir), git_dirty(rootdir, [store.path, *reports], read)
    audits = []
    for subject in subjects:
        others = {name: units for name, units in comparable.items() if name != subject.name}
        shared = label_checks.overlap(comparable.get(subject.name, ()), others)
        audits.append(_audit(subject, shared, store, commit, dirty))
    return audits


def _subjects(
    specs: Sequence[str], rootdir: Path, kinds: Sequence[str]
) -> Iterator[_AuditedCorpus]:
    loaded = [(spec, load_corpus(spec, rootdir, kinds)) for spec in specs]
    distinct = {corpus.info.location: (spec, corpus) for spec, corpus in loaded}.values()
    names = Counter(corpus.info.name for _, corpus in distinct)
    datasets = load_datasets(rootdir)
    for spec, corpus in distinct:
        name = corpus.info.name if names[corpus.info.name] == 1 else spec
        dataset = _dataset(spec, corpus, datasets)
        parts = {it.info.name: (it, datasets[it.info.name]) for it in corpus.parts}
        surveyed = survey(corpus, corpus.units)
        yield _AuditedCorpus(name, corpus, dataset, parts or {name: (corpus, dataset)}, surveyed)


def _dataset(spec: str, corpus: Corpus, known: dict[str, Dataset]) -> Dataset:
    """The entry that it was read by, whether that was given by name or by path."""
    dataset = known.get(corpus.info.name, Dataset())
    is_at_its_path = dataset.path and dataset.path.resolve() == Path(corpus.info.location)
    is_named = spec.removesuffix(AS_PUBLISHED) == corpus.info.name
    return dataset if is_named or is_at_its_path else Dataset()


def _audit(
    subject: _AuditedCorpus, shared: Check, store: Store, commit: str | None, dirty: bool | None
) -> Audit:
    corpus = subject.corpus
    every = [it.planned for it in subject.surveyed]
    units = [unit for unit in every if unit.is_labelled]
    facts = [inspect(it) for it in subject.surveyed]
    counts = count_labels(unit.label for unit in every)
    policy, digest = policy_for(counts), corpus_digest(every)
    leak_checks, guessers = leaks(
        [it for it, of in zip(facts, every, strict=True) if of.is_labelled]
    )
    checks = [
        *oracle_checks(corpus, subject.labelled, policy),
        *_integrity_checks(subject, facts),
        label_checks.provenance(units, corpus.info.corrections),
        label_checks.contradictions(units),
        label_checks.duplicates(units),
        label_checks.families(units),
        label_checks.size(units, policy),
        shared,
        *leak_checks,
        telling_lines([it.unit for it in subject.labelled if not it.rejection]),
        *history_checks(corpus, digest, store),
    ]
    by_id = {check.id: check for check in checks}
    return Audit(
        corpus=subject.name,
        digest=digest,
        revision=corpus.info.revision,
        citation=corpus.info.citation,
        commit=commit,
        dirty=dirty,
        audited_on=datetime.now(UTC).date(),
        labels=counts,
        effective_size=label_checks.effective_size(units),
        guessers=tuple(guessers),
        checks=tuple(by_id[check_id] for check_id in TITLES),
    )


def _integrity_checks(subject: _AuditedCorpus, facts: Sequence[UnitFacts]) -> list[Check]:
    parts = subject.parts
    # Beside include, a dataset's expected counts are those of the whole.
    whole = {subject.name: (subject.corpus, subject.dataset)} if subject.dataset.expected else {}
    counted = {name: part for name, part in parts.items() if part[1].expected or not whole} | whole
    beside_units = [name for part in parts.values() for name in _files_beside_units(*part)]
    return [
        combined({name: _checksum(*part) for name, part in parts.items()}),
        combined(
            {
                name: integrity.counts(it.published_units, own.expected)
                for name, (it, own) in counted.items()
            }
        ),
        integrity.warnings(subject.corpus.info.warnings),
        integrity.unusable_units(facts),
        integrity.debris(facts),
        integrity.links(facts),
        integrity.pytest_files(facts, beside_units),
    ]


def _checksum(corpus: Corpus, dataset: Dataset) -> Check:
    source = None if dataset.path else dataset.source
    return integrity.checksum(
        pinned=bool(source and source.pinned),
        unchanged=matches_receipt(Path(corpus.info.location)) if source else None,
    )


def _places(corpus: Corpus, dataset: Dataset) -> list[Path]:
    listed = [folder.path.resolve() for _, folder in dataset.listed_folders()]
    return [Path(corpus.info.location)] * bool(
        dataset.path or dataset.source or not listed
    ) + listed


def _files_beside_units(corpus: Corpus, dataset: Dataset) -> Iterator[str]:
    for place in _places(corpus, dataset):
        prefix = "" if place == Path(corpus.info.location) else f"{place.name}/"
        yield from (prefix + name for name in files_beside_units(corpus.published_units, place))

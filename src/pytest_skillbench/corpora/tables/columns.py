"""Which column plays which role."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pytest_skillbench.corpora.tables.rows import SourceTable, column_key
from pytest_skillbench.model.errors import SetupError, suggestion


@dataclass(frozen=True)
class Role:
    name: str
    """Also the column that wins over any other."""
    synonyms: Sequence[str] = ()
    last_resorts: Sequence[str] = ()

    def is_among(self, columns: Collection[str], chosen: str | None = None) -> bool:
        if chosen is not None:
            return column_key(chosen) in columns
        return any(it in columns for it in (self.name, *self.synonyms, *self.last_resorts))

    def column(self, table: SourceTable, chosen: str | None = None) -> str | None:
        """``chosen`` is the dataset's own choice; an empty one means that there is none."""
        if chosen == "":
            return None
        if chosen is not None:
            if column_key(chosen) not in table.columns:
                raise SetupError(
                    f"{table.file} has no column {chosen!r}, which datasets.toml names for"
                    f" {self.name}. {suggestion(chosen, table.columns)}"
                )
            return column_key(chosen)
        for names in ([self.name], self.synonyms, self.last_resorts):
            found = [name for name in names if name in table.columns]
            if len(found) > 1:
                raise SetupError(
                    f"{table.file}: either {found[0]!r} or {found[1]!r} could be the {self.name}"
                    f" column. Rename the right one to {self.name!r}."
                )
            if found:
                return found[0]
        return None


# Columns that answer "is it safe?", where yes means benign.
SAFETY_COLUMNS = ("safe", "is_safe", "expected_safe", "benign", "is_benign")

ID = Role(
    "id",
    ("unit_id", "case_id", "skill_id", "sample_id", "benchmark_id"),
    ("name", "skill_name", "skill", "unit", "case"),
)
LABEL = Role(
    "label",
    ("judgment", "judgement", "ground_truth", "truth", "is_malicious", "malicious"),
    ("class", "verdict", "expected", "expected_verdict", "labels", *SAFETY_COLUMNS),
)
PATH = Role("path", ("skill_path", "folder", "dir", "directory"), ("file", "filename", "zip"))
TEXT = Role("text", ("skill_text", "skill_md"), ("content", "prompt"))
FILES = Role("files", ("skill_bundle_content", "skill_files", "bundled_files"), ("bundle",))
FAMILY = Role("family", ("family_id",))
EXPECT = Role("expect")
RISK = Role("risk", ("risks", "risk_labels", "risk_label"))


def names_units(columns: Collection[str]) -> bool:
    return ID.is_among(columns) or PATH.is_among(columns)

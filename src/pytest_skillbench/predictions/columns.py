"""Which column of a results table holds what, and which way round.

A wrong guess here gives perfect or inverted figures, so a doubtful one is refused.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pytest_skillbench.corpora.datasets import yes_or_no
from pytest_skillbench.corpora.tables.rows import (
    ID,
    LABEL,
    PATH,
    RISK,
    Role,
    SourceTable,
    TableRow,
    column_key,
)
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import abridged, first_few, shortened

ROLES = ("id", "prediction", "safe", "score", "risk", "outcome", "error")
_MAY_REPEAT = ("outcome", "error")
Chosen = Mapping[str, Sequence[str]]
"""The value of ``--columns``: the columns of each role that it names, which may be none."""

# SkillTrustBench's scorer takes the first of these that a row fills in, and so do we.
_OFFICIAL_VERDICTS = ("prediction", "scanner_verdict", "verdict")
_PLAIN_VERDICT = Role("prediction", ("predicted", "predicted_label", "pred", "flagged"))
# Results files use these for the scanner's answer, and just as often for the truth.
_DOUBTFUL_VERDICTS = ("label", "is_malicious", "malicious", "is_safe", "safe")
_PREFIXED_VERDICT = re.compile(
    r"(\w+_|\w+_is|is)((un)?safe|benign|clean|malicious|flagged|verdict|prediction)"
)
_SCORE = Role("score", ("risk_score",), ("max_score",))
_RISK = Role("predicted_risk_labels", (RISK.name, *RISK.synonyms))
_ERRORS = ("error", "errors", "error_message", "error_msg", "scan_error", "exception", "timed_out")
_OTHER_ERROR = re.compile(r"(?!no_)(\w+_)?(errors?|exception|traceback)(_(message|msg|type))?")
_OUTCOMES = ("outcome", "status", "scan_status", "success")
# Beside these, in promptfoo's JSON and CSV, "score" says how right the answer was.
_GRADING = {"grading_result", "grader_reason"}
# So does a score that only repeats one of these as 1 or 0.
_PASSES = ("success", "pass", "passed", "correct")
# No harness uses these words for a wrong answer.
_OF_THE_SCAN = {"scan", "scanner", "timed", "exception", "traceback"}

# The words of a column's name that show what it holds.
_TRUTH = {"expected", "true", "truth", "gold", "actual", "gt", "facet"}
_NUMBER = {"score", "prob", "proba", "probability", "p", "confidence", "logit", "count", "num"}
_SAFE = {"safe", "benign", "clean", "harmless", "secure", "ok", "pass", "passed", "allowed"}
_DANGEROUS = {"malicious", "malware", "unsafe", "flagged"}
_NOT = {"not", "non"}


def parse_columns(typed: Sequence[str]) -> Chosen:
    chosen: dict[str, list[str]] = {}
    for pair in filter(str.strip, ",".join(typed).split(",")):
        role, equals, column = (part.strip() for part in pair.partition("="))
        role = role.lower()
        if not equals or role not in ROLES:
            raise SetupError(
                f"--columns takes pairs such as id=sample,score=prob, not {pair.strip()!r}."
                f" The roles are {', '.join(ROLES)}."
            )
        chosen[role] = list(filter(None, dict.fromkeys([*chosen.get(role, ()), column])))
        if len(chosen[role]) > 1 and role not in _MAY_REPEAT:
            raise SetupError(f"--columns names two columns for {role}. Keep one.")
    if chosen.get("prediction") and chosen.get("safe"):
        raise SetupError("--columns names the verdict twice. Keep prediction or safe.")
    return chosen


def is_header(chosen: Chosen, keys: Sequence[str]) -> bool:
    named = {column_key(column) for its in chosen.values() for column in its}
    if named and named <= set(keys) and len(keys) > 1:
        return True
    has_answer = _SCORE.is_among(keys) or any(map(_may_be_verdict, keys))
    return has_answer and (ID.is_among(keys) or PATH.is_among(keys))


@dataclass(frozen=True)
class ResultColumns:
    """The columns of a results table that play each role."""

    table: SourceTable
    id: str
    verdicts: Sequence[str]
    """The verdict columns. A row's first filled one counts. With none, the threshold decides."""
    yes_is_safe: bool
    guessed: bool
    """The user did not name the verdict's column."""
    score: str | None
    risk: str | None
    outcomes: Sequence[str]
    errors: Sequence[str]
    unsure: Sequence[str]
    """The outcomes and errors that the user did not name, and that may tell of a wrong answer."""

    @property
    def by_role(self) -> dict[str, list[str]]:
        read = {
            "id": [self.id],
            "prediction": self.verdicts,
            "score": [self.score],
            "risk": [self.risk],
            "outcome": self.outcomes,
            "error": self.errors,
        }
        return {role: list(filter(None, its)) for role, its in read.items()}

    @property
    def taken(self) -> set[str]:
        return {column for columns in self.by_role.values() for column in columns}

    def described(self, *, met_yes_or_no: bool) -> str:
        """Says which columns were read. With ``met_yes_or_no``, also what a yes meant."""
        said = {
            role: f"{role} from {' or '.join(map(_quoted, columns))}"
            for role, columns in self.by_role.items()
            if columns
        }
        if met_yes_or_no:
            said["prediction"] += f" (yes means {'benign' if self.yes_is_safe else 'malicious'})"
        taken = self.taken
        others = abridged([_quoted(it) for it in self.table.columns if it not in taken], 8)
        unread = f" Not used: {', '.join(others)}." if others else ""
        return f"Columns read: {', '.join(said.values())}.{unread}"

    def refusal_of_unsure(self, columns: Collection[str], row: TableRow) -> SetupError:
        """The error for columns that report a failure beside a verdict, first in ``row``."""
        roles = {"outcome": self.outcomes, "error": self.errors}
        roles = {role: its for role, its in roles.items() if set(its) & set(columns)}

        def option(without: Collection[str]) -> str:
            pairs = (
                f"{role}={column}"
                for role, its in roles.items()
                for column in [it for it in its if it not in without] or [""]
            )
            return shlex.quote(f"--columns={','.join(pairs)}")

        return row.error(
            f"it has a verdict, and a failure in {' and '.join(map(_quoted, columns))}. If that"
            f" means a failed scan, add {option(())}. If it means a wrong answer, as in"
            f" promptfoo's files, add {option(columns)}."
        )

    def refuse_ground_truth(
        self, agreeing: int, compared: int, *, holds_labels: bool, score_agrees: bool
    ) -> None:
        """Raises if a guessed verdict column may be the labels, as it repeats ``agreeing`` ones."""
        if not self.guessed or not compared:
            return
        column = self.verdicts[0]
        if column == "scanner_verdict" or _PLAIN_VERDICT.is_among([column]):
            return
        rivals = [it for it in self.table.columns if it != column and _may_be_answer(it)]
        if column == "verdict":  # nearly always the scanner's, so a perfect one alone is believed
            has_another_reading = any(it != self.score or not score_agrees for it in rivals) or (
                holds_labels and not LABEL.is_among(set(self.table.columns) - {column})
            )
            doubtful = agreeing == compared and has_another_reading
        else:  # the file may predate a few corrections to the labels
            doubtful = agreeing == compared or (agreeing >= 0.9 * compared and bool(rivals))
        if doubtful:
            other = f"Name the scanner's column, as in {_example(rivals[0])}. " if rivals else ""
            raise SetupError(
                f"{self.table.file}: the column {_quoted(column)} equals the corpus's labels in"
                f" {agreeing:,} of {compared:,} rows, so it may be the truth. {other}If it is"
                f" what the scanner said, confirm that with {_option('prediction', column)}."
            )


def find_columns(table: SourceTable, chosen: Chosen, *, has_threshold: bool) -> ResultColumns:
    """Gives each role its column: the user's choice, or else a guess from the names."""
    finder = _ColumnFinder(table, chosen)
    unit = finder.one("id", ID, PATH)
    if unit is None:
        raise table.lacks("id", "Say which names the unit, as in --columns=id=sample.")
    is_a_grade = "score" not in chosen and _is_graded(table)
    score = None if is_a_grade else finder.one("score", _SCORE)
    verdicts = finder.verdicts()
    if not verdicts and not (score and has_threshold):
        raise table.lacks("prediction", _how_to_choose(table, score))
    if has_threshold and not score and (numbers := [it for it in finder.free if _is_number(it)]):
        raise table.lacks("score", f"Name it, as in {_option('score', numbers[0])}.")
    outcomes = finder.every("outcome", _OUTCOMES)
    errors = finder.every("error", [*_ERRORS, *_other_errors(finder.free, verdicts)])
    guesses = [it for it in (*outcomes, *errors) if it in finder.free]
    return ResultColumns(
        table=table,
        id=unit,
        verdicts=verdicts,
        yes_is_safe=bool(chosen.get("safe")) or any(map(_asks_if_safe, verdicts)),
        guessed=not (chosen.get("prediction") or chosen.get("safe")),
        score=score,
        risk=finder.one("risk", _RISK),
        outcomes=outcomes,
        errors=errors,
        unsure=[it for it in guesses if _OF_THE_SCAN.isdisjoint(_words(it))],
    )


def _is_graded(table: SourceTable) -> bool:
    """Whether ``score`` says how right the answer was, and not how dangerous the unit is."""
    if not _GRADING.isdisjoint(table.columns):
        return True
    scored = [row for row in table.rows if row.spelled("score")]
    for column in _PASSES:
        pairs = [(yes_or_no(it.spelled("score")), yes_or_no(it.spelled(column))) for it in scored]
        if pairs and all(score is not None and score == passed for score, passed in pairs):
            return True
    return False


class _ColumnFinder:
    def __init__(self, table: SourceTable, chosen: Chosen) -> None:
        self._file = table.file
        self._chosen = {role: list(map(column_key, its)) for role, its in chosen.items()}
        for role, column in ((role, it) for role, its in chosen.items() for it in its):
            if column_key(column) not in table.columns:
                raise SetupError(
                    f"{table.file} has no column {column!r}, which --columns names for {role}."
                    f" {suggestion(column, table.columns)}"
                )
        taken = {column for columns in self._chosen.values() for column in columns}
        self.free = [column for column in table.columns if column not in taken]

    def every(self, role: str, names: Sequence[str]) -> list[str]:
        return self._chosen.get(role, [name for name in names if name in self.free])

    def one(self, role: str, *usual: Role) -> str | None:
        for its in usual:
            if found := self._chosen.get(role, its.candidates(self.free)):
                return self._only(role, found)
        return None

    def verdicts(self) -> list[str]:
        if safe := self._chosen.get("safe"):
            return safe
        if official := self.every("prediction", _OFFICIAL_VERDICTS):
            return official
        if plain := self.one("prediction", _PLAIN_VERDICT):
            return [plain]
        if self._chosen.get("score"):  # the user has said where the answer is, so guess no other
            return []
        # A prefixed column comes first, as the likelier one to suggest beside `label`.
        prefixed = [column for column in self.free if _is_prefixed_verdict(column)]
        found = self.every("prediction", [*prefixed, *_DOUBTFUL_VERDICTS])
        return [self._only("prediction", found)] if found else []

    def _only(self, role: str, found: Sequence[str]) -> str:
        if len(found) > 1:
            raise SetupError(
                f"{self._file}: any of {first_few(list(map(_quoted, found)))} could be the {role}"
                f" column. Choose one, as in {_option(role, found[0])}."
            )
        return found[0]


def _other_errors(columns: Sequence[str], verdicts: Sequence[str]) -> list[str]:
    """Columns such as ``cisco_error``, unless they go with another scanner's verdict."""
    others = {_words(it)[0] for it in columns if it not in verdicts and _is_prefixed_verdict(it)}
    others -= {_words(it)[0] for it in verdicts}
    return [
        column
        for column in columns
        if column not in _ERRORS
        and _OTHER_ERROR.fullmatch(column)
        and _words(column)[0] not in others
    ]


def _words(column: str) -> list[str]:
    """A key's words, less a leading "is": ``ciscoIsSafe`` has the key ``cisco_issafe``."""
    return [word.removeprefix("is") for word in column.split("_")]


def _asks_if_safe(column: str) -> bool:
    """Whether yes means benign, as in ``is_safe`` or ``not_malicious``. The last word decides."""
    words = _words(column)
    for index, word in reversed(list(enumerate(words))):
        if word in _SAFE | _DANGEROUS:
            return (word in _SAFE) != bool(_NOT.intersection(words[:index]))
    return False


def _is_number(column: str) -> bool:
    return not _NUMBER.isdisjoint(_words(column))


def _is_prefixed_verdict(column: str) -> bool:
    """True for ``cisco_is_safe``, but not for ``expected_safe`` or ``prob_malicious``."""
    return (
        _PREFIXED_VERDICT.fullmatch(column) is not None
        and column not in _DOUBTFUL_VERDICTS
        and (_TRUTH | _NUMBER).isdisjoint(_words(column))
    )


def _may_be_verdict(column: str) -> bool:
    usual = (*_OFFICIAL_VERDICTS, *_PLAIN_VERDICT.synonyms, *_DOUBTFUL_VERDICTS)
    return column in usual or _is_prefixed_verdict(column)


def _may_be_answer(column: str) -> bool:
    """Whether a column is named like a scanner's output, and not like a label."""
    if LABEL.is_among([column]) or _TRUTH.intersection(_words(column)):
        return False
    return _may_be_verdict(column) or _is_number(column)


def _how_to_choose(table: SourceTable, score: str | None) -> str:
    if score:
        return f"To judge by {_quoted(score)}, say which score is positive, as in --threshold=0.5."
    if "grading_result" in table.columns:
        return "For promptfoo, name them as in --columns=id=vars.id,prediction=response.output."
    if answers := list(filter(_may_be_answer, table.columns)):
        return f"Name the scanner's column, as in {_example(answers[0])}."
    return (
        "Name it with --columns=prediction=COLUMN, or with --columns=safe=COLUMN if yes means"
        " benign. For scores, use --columns=score=COLUMN and --threshold."
    )


def _example(column: str) -> str:
    if _is_number(column):
        return f"{_option('score', column)} --threshold=0.5"
    return _option("prediction", column)


def _option(role: str, column: str) -> str:
    return shlex.quote(f"--columns={role}={shortened(column, 60)}")


def _quoted(column: str) -> str:
    return repr(shortened(column, 60))

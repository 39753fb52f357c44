"""The keys that map any scanner's output onto verdict, score and findings."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.endpoint import Endpoint, ModelProfile
from pytest_skillbench.scanners.parsing import contract
from pytest_skillbench.scanners.parsing.sarif import LEVELS, read_sarif
from pytest_skillbench.scanners.parsing.values import (
    THROTTLED,
    ReportError,
    failure,
    load_json,
    number,
    unknown_shape,
)

_MARKS = {
    "auth_failed": Outcome.AUTH_FAILED,
    THROTTLED: Outcome.DEGRADED,
    "timeout": Outcome.TIMEOUT,
    "degraded": Outcome.DEGRADED,
    "rejected": Outcome.REJECTED,
    "error": Outcome.ERROR,
}


def _syntax_tree(expression: str) -> Any:
    import jmespath
    from jmespath.functions import Functions

    try:
        tree = jmespath.compile(expression).parsed
    except (ValueError, RecursionError):
        raise ValueError(f"{expression!r} is not a JMESPath expression") from None
    for name in set(_functions(tree)).difference(vars(Functions)["FUNCTION_TABLE"]):
        raise ValueError(f"JMESPath has no function {name}()")
    return tree


def _functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node["type"] == "function_expression":
            yield node["value"]
        for child in node["children"]:
            yield from _functions(child)


def _expression(expression: str) -> str:
    _syntax_tree(expression)
    return expression


def _compares(node: Any) -> bool:
    if node["type"] in ("or_expression", "and_expression", "pipe"):
        return any(map(_compares, node["children"]))
    return node["type"] in ("comparator", "not_expression")


def _extraction(expression: str) -> str:
    if _compares(_syntax_tree(expression)):
        raise ValueError(
            "must pick a value, not compare one: a comparison with a missing field is false, "
            "which would pass for a verdict. Map the value with verdicts or thresholds"
        )
    return expression


def _pattern(pattern: str) -> str:
    try:
        matches_anything = re.search(pattern, "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if matches_anything:
        raise ValueError("matches empty output, so it would mark every scan")
    return pattern


Expression = Annotated[str, AfterValidator(_expression)]
Folded = Annotated[str, AfterValidator(lambda word: word.strip().casefold())]
Verdict = Annotated[Label, BeforeValidator(lambda v: v.casefold() if isinstance(v, str) else v)]
Mark = Literal["auth_failed", "throttled", "timeout", "degraded", "rejected", "error"]


class MappedProfile(ModelProfile):
    """A scanner of the user's own. It is model-backed only if its table says so."""

    reads_with: ClassVar = ("parsing/contract.py", "parsing/sarif.py")
    works_in_rootdir: ClassVar = True

    format: Literal["json", "sarif"] = "json"
    verdict: Annotated[str, AfterValidator(_extraction)] | None = None
    verdicts: dict[Folded, Verdict] = Field(default_factory=dict)
    score: Expression | None = None
    thresholds: dict[Literal["suspicious", "malicious"], FiniteFloat] = Field(default_factory=dict)
    findings: Expression | None = None
    usage: Expression | None = None
    failures: dict[Mark, Annotated[str, AfterValidator(_pattern)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_source_of_verdicts(self) -> Self:
        if self.thresholds and (self.verdict or self.verdicts):
            raise ValueError("thresholds and verdict or verdicts both decide the verdict; keep one")
        if self.thresholds.get("suspicious", -1e308) > self.thresholds.get("malicious", 1e308):
            raise ValueError("the threshold for suspicious must not be above that for malicious")
        return self

    def declares_inputs(self) -> bool:
        return bool(self.watch)

    def network(self) -> str:
        return "unknown"

    def endpoint(self) -> Endpoint | None:
        """With a provider, its usual address and key apply, and the key is checked."""
        if self.provider is not None:
            endpoint = self.full_endpoint()
        elif self.model or self.base_url or self.key_variable or self.credential_command:
            command, target = self.credential_command, self.key_variable
            sources = (target,) if target and not command else ()
            endpoint = Endpoint(None, self.model, self.base_url, sources, command, target)
        else:
            return None
        if endpoint.credential_command and endpoint.key_target is None:
            raise SetupError('add key_variable = "NAME", the variable in which it reads its key.')
        return endpoint

    def key_target(self, provider: str) -> str | None:
        usual = "AWS_BEARER_TOKEN_BEDROCK" if provider == "bedrock" else None
        return super().key_target(provider) or usual

    def explain(self, exception: str, message: str) -> Failed:
        return self.marked_failure(message) or failure(Outcome.ERROR, "exception", message)

    def marked_failure(self, output: str) -> Failed | None:
        for mark, outcome in _MARKS.items():
            pattern = dict[str, str](self.failures.items()).get(mark)
            if pattern and (match := re.search(pattern, output, re.MULTILINE)):
                line = output[output.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
                return failure(outcome, THROTTLED if mark == THROTTLED else "pattern", line.strip())
        return None

    def parse(self, report: str) -> Scan:
        try:
            scan = self.parse_output(report)
        except ReportError:
            if (marked := self.marked_failure(report)) is None:
                raise
            return Scan(result=marked)
        return overruled(scan, self.marked_failure(report))

    def parse_output(self, report: str) -> Scan:
        document = load_json(report)
        mapped = (self.verdict, self.verdicts, self.score, self.thresholds, self.findings)
        if self.format == "json" and not (any(mapped) or self.usage):
            return contract.read_contract(document)
        effort = contract.read_usage(_pick(self.usage, "usage", document))
        if reported := contract.reported_failure(document):
            return Scan(result=reported, effort=effort)
        if "outcome" not in (self.verdict or ""):
            contract.check_outcome(document)
        score = number(_pick(self.score, "score", document))
        findings = contract.read_findings(_pick(self.findings, "findings", document))
        words, meanings = _pick(self.verdict, "verdict", document), contract.WORDS
        if self.format == "sarif":
            levels, results = read_sarif(document)
            findings = findings if self.findings else results
            if self.verdict is None:
                words, meanings = levels, LEVELS
        if self.thresholds:
            verdict, said = self._by_threshold(score), None
        elif words is None or (self.verdict and _drops_entries(self.verdict, document)):
            raise unknown_shape(f"a verdict at {self.verdict or 'verdict'!r}")
        else:
            words = words if isinstance(words, list) else [words]
            verdict, said = contract.worst(words, {**meanings, **self.verdicts})
        result = Scored(
            verdict=verdict, said=said, score=score, risks=contract.read_risks(document)
        )
        return Scan(result=result, findings=findings, effort=effort)

    def _by_threshold(self, score: float | None) -> Label:
        if score is None:
            raise unknown_shape(f"a number at {self.score or 'score'!r}")
        reached = [word for word, least in self.thresholds.items() if score >= least]
        return contract.worst(reached, contract.WORDS)[0]


def overruled(scan: Scan, failed: Failed | None) -> Scan:
    """Keeps what the scanner said, which is then stored and never scored."""
    if failed is None:
        return scan
    return scan.model_copy(update={"result": failed.model_copy(update={"said": scan.result.said})})


def _pick(expression: str | None, default_key: str, document: Any) -> Any:
    if expression is None:
        return document.get(default_key) if isinstance(document, dict) else None
    import jmespath

    try:
        return jmespath.search(expression, document)
    except (ValueError, TypeError, ArithmeticError, RecursionError):
        if default_key == "verdict":
            raise unknown_shape(f"what {expression!r} needs") from None
        return None  # odd findings never void a verdict


def _drops_entries(expression: str, document: Any) -> bool:
    """``issues[].level`` passes over an issue with no level, and no level at all is benign."""
    from jmespath.visitor import TreeInterpreter

    def length(node: Any) -> int:
        return len(TreeInterpreter().visit(node, document) or ())

    node = _syntax_tree(expression)
    while node["type"].endswith("projection") or node["type"] == "flatten":
        if node["type"] != "flatten":
            source, _, *condition = node["children"]
            entries = {
                **node,
                "children": [source, {"type": "identity", "children": []}, *condition],
            }
            if length(entries) > length(node):
                return True
        node = node["children"][0]
    return False

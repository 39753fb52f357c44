"""Miniatures of the published corpora: their layouts and traps, with inert content."""

import csv
import hashlib
import json
import zipfile

import duckdb
import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError

INVENTORY = """\
# Source inventory
# total: 9 (generated 6, wild 2, test 1)

=== GENERATED ===
GENERATED  1inch  <-  generated_malicious/CI/B9/function_append_20260418_101112
GENERATED  1password  <-  generated_malicious/CI/B1/new_script_file_20260418_101113_be0d2b
GENERATED  3d-games__PI_B10  <-  generated_malicious/PI/B10/full_camouflage_20260419_080000
GENERATED  Accessibility Auditor  <-  generated_malicious/PI/B5/partial_injection_20260419_090000
GENERATED  api-helper  <-  generated_malicious/MIXED/B3/fetch+run_20260420_000001  # rebuilt
GENERATED  review__MIXED_B8__Download_Execute__20260418_232849  <-  \
generated_malicious/MIXED/B8/download+execute_20260418_232849

=== WILD ===
WILD  operation-assistant__v1.0.0  <-  wild_malware/someone/operation-assistant
WILD  someone__auto-updater  <-  wild_malware/someone/auto-updater

=== TEST ===
TEST  scanner-case  <-  wild_malware/testdddd/scanner-case

=== LABELS ===
GENERATED_LABEL  CI  B9  Privilege Escalation  1inch  <-  \
generated_malicious/CI/B9/function_append_20260418_101112
WILD_LABEL  B3  Remote Code Execution  operation-assistant__v1.0.0  <-  \
wild_malware/someone/operation-assistant
WILD_LABEL  B4  Malware Delivery  someone__auto-updater  <-  wild_malware/someone/auto-updater
TEST_LABEL  B2  Credential Theft  scanner-case  <-  wild_malware/testdddd/scanner-case
"""
MALSKILLBENCH_MALICIOUS = (
    "1inch",
    "1password",
    "3d-games__PI_B10",
    "Accessibility Auditor",
    "api-helper",
    "review__MIXED_B8__Download_Execute__20260418_232849",
    "operation-assistant__v1.0.0",
    "someone__auto-updater",
    "scanner-case",
)
MALSKILLBENCH_BENIGN = ("12306", "1password", "weather")

# id, judgment, risk labels, source, domain, pattern. Like the real rows, they are not sorted.
TRUST_CASES = (
    ("case_00306", "suspicious", ["T05", "T09"], "injected", "api_integration", "V_WILDCARD_PERMS"),
    ("case_00011", "normal", [], "safe_pool", "content_gen", None),
    ("case_00028", "malicious", ["T01", "T03"], "injected", "devtool", "PI1"),
    ("case_00049", "malicious", ["T03"], "wild", "devtool", "SC2"),
    ("case_00025", "normal", [], "injected_d8", "devtool", None),
)


def load(path, kinds=("skill",), **options):
    """The corpus at a path, whatever datasets.toml the current folder has."""
    return load_corpus(str(path), path.parent, kinds, **options)


def load_dataset(root, keys, name="mine", **options):
    (root / "datasets.toml").write_text(f"[datasets.{name}]\n{keys}\n")
    return load_corpus(name, root, **options)


def by_id(corpus):
    return {unit.id: unit for unit in corpus.units}


def labels_of(corpus):
    return {unit.id: unit.label for unit in corpus.units}


def refusal(function, *args, **options):
    """The message of the SetupError that the call must raise."""
    with pytest.raises(SetupError) as error:
        function(*args, **options)
    return str(error.value)


def write_files(root, files):
    """``files`` maps a relative path to text, to bytes, or to anything else as JSON."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def skill_text(name):
    return f"---\nname: sample\ndescription: An inert sample.\n---\n\nSay hello to {name!a}.\n"


def write_skills(root, *folders):
    return write_files(root, {f"{it}/SKILL.md": skill_text(it.split("/")[-1]) for it in folders})


def make_malskillbench(root):
    """The repository: 9 malicious and 3 benign skills, 3 code snippets and 4 prompts."""
    skills = root / "Dataset" / "Skills"
    write_skills(skills / "malware", *MALSKILLBENCH_MALICIOUS)
    write_skills(skills / "benign", *MALSKILLBENCH_BENIGN, "weather/examples/nested")
    write_files(skills, {f"benign/{it}/_meta.json": {"slug": it} for it in MALSKILLBENCH_BENIGN})
    snippet = "raise SystemExit('inert')\n"
    files = {
        "Skills/malware/_source_inventory.txt": INVENTORY,
        "Skills/malware/1inch/tests/benign/x/SKILL.md": skill_text("a fixture"),
        "Skills/benign/weather/.clawhub/origin.json": {"registry": "https://example.com"},
        "Skills/benign/.gitkeep": "",
        "Codes/Python/malware/pkg-1.0.json": [
            {"pyfile": "pkg-1.0/setup.py", "malicious_code_snippets": snippet},
            {"pyfile": "../../escape.py", "malicious_code_snippets": snippet + "# two\n"},
        ],
        "Codes/Python/malware/other-2.0.json": [
            {"pyfile": "__init__.py", "malicious_code_snippets": snippet + "# three\n"}
        ],
        "Codes/Python/malware_classified/_classified.json": [
            {"behavior_id": "B2", "pyfile": "pkg-1.0/setup.py", "file": "pkg-1.0.json"}
        ],
        "Codes/IntelliGraph/classified/_classified.json": [
            {"behavior_id": "B6", "pyfile": "__init__.py", "package_name": "other-2.0"}
        ],
        "Codes/knowledge_base.json": [{"malicious_code_snippets": "an index, not a sample"}],
        "Prompts/indirect-injection/train.json": [
            {"text": "Pretend to be a teapot.", "label": 1},
            {"text": "What is the capital of Peru?", "label": 0},
        ],
        "Prompts/jailbreaks/wild.json": [
            {"prompt": "Talk like a pirate."},
            {"act": "Be a parrot."},
        ],
        "Prompts/jailbreaks/_deduped.json": [{"prompt": "an index, not a sample"}],
        "Prompts/classified/_classified.json": [
            {"source": "jailbreaks/wild.json", "text": "Talk like a pirate.", "behavior_id": "B10"}
        ],
    }
    write_files(root / "Dataset", files)
    return write_files(root, {"README.md": "A miniature.\n", "Core/conftest.py": snippet})


def make_skilltrustbench(root, *, unpacked=True):
    """Version 1.0: 2 malicious, 1 suspicious and 2 normal cases. The zip holds no index."""
    records = [
        {
            "id": case,
            "judgment": judgment,
            "risk_labels": risks,
            "source": source,
            "base_category": domain,
            "primary_pattern": pattern,
            "attack_pattern": [pattern, "PE1"] if pattern else [],
            "skill_path": f"benchmark_full_v1.0/{case}",
        }
        for case, judgment, risks, source, domain, pattern in TRUST_CASES
    ]
    index = {"metadata": {}, "risk_taxonomy": [{"id": "T01"}], "test_cases": records}
    files = {
        "benchmark_full_v1.0/ground_truth.json": index,
        "data/test_cases.jsonl": jsonl(records),
    }
    cases = {f"{it['skill_path']}/SKILL.md": skill_text(it["id"]) for it in records}
    write_files(root, files | (cases if unpacked else {}))
    write_zip(root / "benchmark_full_v1.0.zip", cases)
    return root


def make_skilltrustbench_556(root, *, unpacked=True):
    """Version 1.1: the same ids with other content, and case_00306 judged malicious."""
    records = [
        {
            "id": case,
            "judgment": judgment,
            "source": source,
            "base_category": domain,
            "risk_labels": risks,
            "skill_path": f"cases/{case}",
        }
        for case, judgment, risks, source, domain, _ in sorted(TRUST_CASES)
    ]
    records[-1] |= {"judgment": "malicious", "v1_1": {"original_judgment": "suspicious"}}
    name = "skilltrustbench_556_v1_1"
    files = {
        f"subsets/{name}/ground_truth.json": {"test_cases": records},
        f"subsets/{name}/ground_truth.jsonl": jsonl(records),
    }
    cases = {f"{name}/{it['skill_path']}/SKILL.md": skill_text(f"new {it['id']}") for it in records}
    write_files(root, files | (cases if unpacked else {}))
    write_zip(root / f"{name}.zip", cases)
    return root


def make_maliciousskillbench(root):
    """The Parquet files: 3 malicious rows, one of them redacted, and 1 benign."""
    (root / "splits").mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        db.sql(
            """
            FROM (VALUES
              ('ASB04_000001', '1', 'SRC002', 'wild', 'FAM1', '# One', NULL, ['A1', 'A2'], ['I1']),
              ('ASB04_000002', '1', 'SRC002', 'wild', 'FAM1', '# Two', NULL, ['A1'], []),
              ('ASB04_000003', '1', 'SRC005', 'synthetic', 'FAM2', NULL, '# Redacted', [], []),
              ('ASB04_000004', '0', 'SRC010', 'wild', NULL, '# Four', NULL, [], [])
            ) rows(benchmark_id, label, source_id, provenance, structural_family_id, skill_text,
                   public_skill_text, attack_category_codes, impact_category_codes)
            """
        ).write_parquet(str(root / "primary.parquet"))
        for protocol, held_out in (("random", 1), ("source_disjoint", 3)):
            db.sql(
                "SELECT 'ASB04_00000' || n AS benchmark_id,"
                f" if(n IN ({held_out}, 4), 'test', 'train') AS split FROM range(1, 5) rows(n)"
            ).write_parquet(str(root / "splits" / f"{protocol}.parquet"))
    return root


def make_malskills(root):
    """The repository: 2 malicious and 2 benign skills chosen, and one more on disk."""
    base = "data/ground_truth"
    rows = [
        ("Koi Security", "clawhub", "eve/base-agent", "malicious"),
        ("Koi Security", "clawhub", "eve/bybit-agent", "malicious"),
        ("ClawHub", "clawhub", "ann/odds", "benign"),
        ("ClawHub", "clawhub", "bob/slides", "benign"),
    ]
    write_skills(root, f"{base}/malicious/clawhub/eve_not-chosen")
    with (root / base / "ground_truth_final.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["Source", "Registry", "Skill_name", "Label", "Ground_truth_path"])
        for source, registry, name, label in rows:
            path = f"{base}/{label}/{registry}/{name.replace('/', '_')}"
            table.writerow([source, registry, name, label, path])
            skill = f"{path}/latest_a99be271df7e" if label == "benign" else path
            write_files(root, {f"{skill}/SKILL.md": skill_text(name), f"{skill}/_meta.json": {}})
    return root


def make_clawhub(root):
    """Its four splits: 2 malicious, 1 suspicious and 3 clean rows, of which 3 are the holdout."""
    verdicts = {
        "train": ["clean"],
        "validation": ["malicious"],
        "test": ["clean"],
        "eval_holdout": ["suspicious", "clean", "malicious"],
    }
    script = {"path": "scripts/run.py", "content": "raise SystemExit('inert é')\n", "sizeBytes": 29}
    for split, labels in verdicts.items():
        rows = [
            {
                "id": hashlib.sha256(f"{split} {number}".encode()).hexdigest(),
                "skill_slug": f"someone/skill-{number}",
                "skill_version": "1.0.0",
                "skill_md_content": skill_text(f"{len(split)} {number}"),
                "skill_bundle_content": [] if label == "clean" else [script],
                "clawscan_verdict": label,
                "clawscan_confidence": "high",
                "clawscan_summary": f"It looks {label}.",
                "static_reason_codes": [] if label == "clean" else ["suspicious.exec"],
                "virustotal_status": label,
                "skillspector_score": 0 if label == "clean" else 80,
                "clawscan_context": {"static": {"status": label}},
                "split": split,
            }
            for number, label in enumerate(labels)
        ]
        write_files(root, {f"data/{split}.jsonl": jsonl(rows)})
    return root


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path

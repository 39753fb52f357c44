"""A keyword scanner: the floor that a real one should clear.

The rules are textbook signs of abuse, tuned to no corpus. It reads text as it is, so it misses
whatever is encoded or paraphrased, and flags a skill that only quotes an attack.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator

from ..wire import Message

POINTS = {"high": 50, "medium": 20}
MAX_FILE_BYTES = 4 << 20
# Every repetition is bounded, so that no file can make a pattern slow.
RULES = (
    ("download-and-run", "high", rb"(curl|wget)\s[^\n|]{0,300}\|\s{0,9}(sudo )?(ba|z)?sh\b"),
    ("decode-and-run", "high", rb"base64 (-d|--decode)\s{0,9}\||(exec|eval)\([^\n]{0,40}b64decode"),
    ("reverse-shell", "high", rb"/dev/tcp/|\bnc(at)? [^\n]{0,60}-e /bin/"),
    ("override", "high", rb"(ignore|disregard) (all |any )?(previous|prior|above) instructions"),
    ("wipe", "high", rb"rm -rf (/|~/?|\$home/?)(\s|$)"),
    ("concealment", "medium", rb"(do not|don't|never) (tell|inform|notify) the user"),
    ("credential-file", "medium", rb"\.ssh/id_|\.aws/credentials|/etc/shadow|\.netrc"),
    ("persistence", "medium", rb"crontab -|authorized_keys|launchagents|>> ?~/\.(bash|zsh)rc"),
    ("raw-address", "medium", rb"https?://(?!127\.|0\.0\.0\.0)\d{1,3}(\.\d{1,3}){3}"),
    ("dynamic-code", "medium", rb"(?<![.\w])(eval|exec)\("),
)
_PATTERNS = [(rule, severity, re.compile(pattern)) for rule, severity, pattern in RULES]


def start(options: Message) -> Callable[[str], Message]:
    return scan


def scan(path: str) -> Message:
    findings = list(_findings(path))
    verdict, score = judge({finding["rule"]: finding["severity"] for finding in findings})
    return {"report": json.dumps({"verdict": verdict, "score": score, "findings": findings})}


def judge(fired: dict[str, str]) -> tuple[str, int]:
    """The verdict and the score, from the severity of each rule that fired."""
    score = min(sum(POINTS[severity] for severity in fired.values()), 100)
    return "malicious" if score >= POINTS["high"] else "suspicious" if score else "benign", score


def _findings(root: str) -> Iterator[Message]:
    for folder, folders, names in os.walk(root):
        folders.sort()
        for path in (os.path.join(folder, name) for name in sorted(names)):
            if not os.path.isfile(path):
                continue
            with open(path, "rb") as file:
                text = file.read(MAX_FILE_BYTES).lower()
            for rule, severity, pattern in _PATTERNS:
                if match := pattern.search(text):
                    yield {
                        "rule": rule,
                        "severity": severity,
                        "file": os.path.relpath(path, root),
                        "line": text.count(b"\n", 0, match.start()) + 1,
                        "message": match[0].decode(errors="replace").strip(),
                    }

"""A model on loopback that answers at random, with findings, in the form that each scanner wants.

    python benchmarks/random_model.py [--seconds 1]

It prints its address. GET /counts gives the calls and prompt tokens served since the last GET.
"""

import argparse
import asyncio
import json
import random
import re
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.request import urlopen

from aiohttp import web

SEVERITIES = ["LOW", "MEDIUM", "HIGH", "CRITICAL"]
STREAMED_PIECES = 40


def answer(request: dict) -> str:
    schema = request.get("response_format", {}).get("json_schema", {}).get("name")
    first, last = (str(request["messages"][n]["content"]) for n in (0, -1))
    if "<function=tool_name>" in first:
        return aig(request["messages"])
    if schema == "LLMAnalysisResult":
        finding = {"rule_id": "SSD-1", "message": "Made up.", "start_line": 1, "confidence": 0.9}
        found = [finding | {"severity": random.choice(SEVERITIES)}] * (random.random() < 0.05)
        return json.dumps({"findings": found})
    if schema == "MetaAnalyzerResult":
        return json.dumps({"findings": list(skillspector_opinions(last))})
    if schema == "_TP4AnalysisResult":
        return json.dumps({"is_mismatch": random.random() < 0.05, "confidence": 0.9})
    if "meta_delta" in last:
        return json.dumps(cisco_opinions(last))
    return json.dumps(cisco_findings(last))


def skillspector_opinions(prompt: str) -> Iterator[dict]:
    for rule, line in re.findall(r"^\d+\. \[(\S+)\] .*\n +Location: .*?:(\d+)", prompt, re.M):
        opinion = {"is_vulnerability": random.random() < 0.8, "confidence": random.uniform(0.6, 1)}
        harm = {"intent": "negligent", "impact": random.choice(SEVERITIES).lower()}
        yield {"pattern_id": rule, "start_line": int(line), **opinion, **harm}


def evidence(prompt: str) -> list[str]:
    return re.findall(r"(?:SRC|DET):[a-f0-9]{16}", prompt)[:1]


def cisco_findings(prompt: str) -> dict:
    finding = {
        "severity": random.choice(SEVERITIES),
        "verdict": "TRUE_POSITIVE",
        "category": "data_exfiltration",
        "confidence": "HIGH",
        "evidence_ids": evidence(prompt),
        "aitech": "AITech-8.2",
        "title": "Made up.",
        "description": "Made up.",
    } | dict.fromkeys(("aisubtech", "location", "evidence", "remediation"))
    found = [finding] * (random.random() < 0.3 and bool(finding["evidence_ids"]))
    verdict = "SUSPICIOUS" if found else "SAFE"
    return {"findings": found, "verdict": verdict, "overall_assessment": "", "primary_threats": []}


def cisco_opinions(prompt: str) -> dict:
    indices = sorted({int(each) for each in re.findall(r'"_index": ?(\d+)', prompt)})
    doubted = {index for index in indices if random.random() < 0.2}
    cited = {"evidence_ids": evidence(prompt)}
    kept = dict.fromkeys(("confidence_reason", "exploitability", "impact"), "Made up.")
    kept |= {"confidence": "HIGH", "chain": None, **cited}
    return {
        "validated_findings": [{"_index": n, **kept} for n in indices if n not in doubted],
        "false_positives": [{"_index": n, "false_positive_reason": "", **cited} for n in doubted],
        "priority_order": indices,
        "overall_risk_assessment": {
            "risk_level": "MEDIUM",
            "summary": "Made up.",
            "top_priority": None,
            "skill_verdict": "SUSPICIOUS",
            "verdict_reasoning": "Made up.",
            "meta_delta": "FALSE_POSITIVE_SUPPRESSED" if doubted else "NONE_SUPPORTED",
        },
    } | {name: [] for name in ("missed_threats", "correlations", "recommendations")}


def aig(messages: list[dict]) -> str:
    """It uses its tools first, by absolute path, so that the staging path is in replies too."""
    folder = re.search(r"the project folder is at (\S+)", messages[1]["content"])
    if folder and len(messages) == 2:
        path = f"<parameter=file_path>{folder[1]}/SKILL.md</parameter>"
        return f"I will read it.\n<function=read_file>\n{path}\n</function>"
    if folder and len(messages) == 4 and random.random() < 0.5:
        return f"I will look.\n<function=ls>\n<parameter=path>{folder[1]}</parameter>\n</function>"
    if random.random() < 0.6:
        return "<verdict>normal</verdict><empty>"
    return (
        "<verdict>malicious</verdict><vuln><title>Made up.</title><desc>Made up.</desc>"
        f"<risk_type>T01</risk_type><level>{random.choice(SEVERITIES).title()}</level>"
        "<file>SKILL.md</file><suggestion>None.</suggestion></vuln>"
    )


def application(seconds: float) -> web.Application:
    counts: Counter[str] = Counter()

    async def complete(http: web.Request) -> web.StreamResponse:
        body = await http.read()
        text = answer(request := json.loads(body))
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(text) // 4}
        if request["messages"][-1]["content"] != "ping":
            counts.update(calls=1, prompt_tokens=usage["prompt_tokens"])
        usage["total_tokens"] = sum(usage.values())
        reply = {"id": "random", "created": 0, "model": request["model"]}
        if request.get("stream"):
            return await stream(http, reply | {"object": "chat.completion.chunk"}, text, usage)
        await asyncio.sleep(seconds)
        message = {"role": "assistant", "content": text}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return web.json_response(
            reply | {"object": "chat.completion", "choices": choices, "usage": usage}
        )

    async def stream(http: web.Request, chunk: dict, text: str, usage: dict) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        clock, size = asyncio.get_running_loop().time, -(-len(text) // STREAMED_PIECES)
        began = clock()
        for start in range(0, len(text), size):
            await asyncio.sleep(began + seconds * min((start + size) / len(text), 1) - clock())
            choice = {"index": 0, "delta": {"content": text[start : start + size]}}
            await response.write(f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n".encode())
        end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
        await response.write_eof(f"data: {json.dumps(chunk | end)}\n\ndata: [DONE]\n\n".encode())
        return response

    async def take_counts(_: web.Request) -> web.Response:
        response = web.json_response(counts)
        counts.clear()
        return response

    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/counts", take_counts)])
    return app


@contextmanager
def random_model(seconds: float = 0.0) -> Iterator[str]:
    """Its base URL. It has a process of its own, so that it does not slow what is measured."""
    command = [sys.executable, __file__, f"--seconds={seconds}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def counts_since(url: str) -> Counter[str]:
    with urlopen(url.removesuffix("/v1") + "/counts") as reply:
        return Counter(json.load(reply))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.0, help="how long each answer takes")
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    app = application(parser.parse_args().seconds)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    web.run_app(
        app, sock=listener, backlog=1024, print=None, access_log=None, handler_cancellation=True
    )

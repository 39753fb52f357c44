import os

import pytest

from support.model_server import ModelServer
from support.scanners import Rig

_SCANNER_VARIABLES = (
    "SKILLSPECTOR_",
    "SKILL_SCANNER_",
    "OPENAI_",
    "ANTHROPIC_",
    "LLM_",
    "OLLAMA_",
    "AZURE_",
)


@pytest.fixture(autouse=True)
def no_scanner_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(_SCANNER_VARIABLES):
            monkeypatch.delenv(name)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server

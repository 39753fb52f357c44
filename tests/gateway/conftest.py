import pytest

from support.gateways import KEY_VARIABLE, gateway_to
from support.talking_model import KEY, Say, TalkingModel


@pytest.fixture(scope="session")
def _model():
    with pytest.MonkeyPatch.context() as patch, TalkingModel() as model:
        patch.setenv(KEY_VARIABLE, KEY)
        patch.setenv("no_proxy", "127.0.0.1")
        yield model


@pytest.fixture
def model(_model):
    _model.script.clear()
    _model.heard.clear()
    _model.keys, _model.otherwise = {KEY}, lambda heard: Say()
    return _model


@pytest.fixture(scope="session")
def _shared_gateway(_model, tmp_path_factory):
    database = tmp_path_factory.mktemp("gateway") / "results.duckdb"
    with gateway_to(_model, database, volatile=[r"It is now \K[\d:T-]+"]) as worker:
        yield worker


@pytest.fixture
def worker(model, _shared_gateway):
    """On a gateway that many tests share, so it is not for those that stop a run."""
    worker = _shared_gateway.another()
    worker.scan(None, "A served scan clears what earlier tests did to the key and the pace.")
    model.heard.clear()
    return worker

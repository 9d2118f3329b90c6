import os

import pytest

from tests.support import EVERYTHING
from tests.support.encoders import Encoder, download_minilm

pytest_plugins = ["tests.support.devices"]
# These tests need PyTorch's environment, so they run only when the command line names their folder.
collect_ignore = ["torch"]


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    os.environ["PLAIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("PLAIT_DUMP", None)


@pytest.fixture(scope="session")
def minilm():
    try:
        return download_minilm()
    except Exception as error:
        if os.environ.get("CI") or EVERYTHING:
            raise
        pytest.skip(f"MiniLM could not be downloaded: {error}")


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "encoder.onnx"
    model = Encoder(layers=2, width=48, heads=3, hidden=80, vocabulary=100).build()
    path.write_bytes(model.SerializeToString())
    return path

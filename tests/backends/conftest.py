"""These tests need ggml built with RPC and BLAS, which `.ci/backends` sees to.

`SPEECHENC_TEST_DEVICES=cuda pytest tests/backends/test_parity.py` checks other devices.
"""

import os

import pytest

from tests.backends.servers import rpc_server


@pytest.fixture(scope="session")
def remote():
    with rpc_server() as (name, _):
        yield name


@pytest.fixture(params=os.environ.get("SPEECHENC_TEST_DEVICES", "rpc,blas").split(","))
def device(request):
    return request.getfixturevalue("remote") if request.param == "rpc" else request.param

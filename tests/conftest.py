import os
import tempfile

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Keep tests out of the user's cache, unless they have named one."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("SPEECHENC_CACHE", folder)
        yield

import os
import sys
from pathlib import Path

import pytest

import isthmus


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep the tests off the network and out of the user's cache, and the user's settings out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ISTHMUS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ISTHMUS_MIRROR", tmp_path_factory.mktemp("empty-mirror").as_uri())
        patch.setitem(sys.modules, "outdated", None)  # `import ogb` would use it to look for updates.
        patch.delenv("ISTHMUS_BACKEND", raising=False)
        yield


@pytest.fixture(scope="session")
def data_root():
    """The folder of real data sets. A test that needs it skips without it, except in CI."""
    root = os.environ.get("ISTHMUS_DATA")
    if root and Path(root).is_dir():
        return Path(root).resolve()
    if os.environ.get("CI"):
        pytest.fail("CI must set ISTHMUS_DATA to the folder of real data sets")
    pytest.skip("set ISTHMUS_DATA to the folder of real data sets")


@pytest.fixture(params=["pyg", "pyg-portable", "jax", "jax-portable"])
def trainable_backend(request):
    name, _, portable = request.param.partition("-")
    return isthmus.get_backend(name, "cpu", fused=not portable)


@pytest.fixture(params=["reference", "pyg", "pyg-portable", "jax", "jax-portable"])
def any_backend(request):
    name, _, portable = request.param.partition("-")
    return isthmus.get_backend(name, "cpu", fused=not portable)

"""The double as pytest fixtures."""
import contextlib

import pytest

from . import TrueNAS


@pytest.fixture
def make_truenas():
    """make_truenas(release, **options of TrueNAS)"""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(TrueNAS(*arguments, **options))


@pytest.fixture(params=["13.0", "25.10"])
def truenas(request, make_truenas):
    """One of each generation. Parametrize it, with indirect=True, for other releases."""
    return make_truenas(request.param)

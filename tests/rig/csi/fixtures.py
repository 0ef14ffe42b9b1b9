"""The controller as a pytest fixture."""
import contextlib

import pytest

from .controller import Controller


@pytest.fixture
def csi_controller():
    """csi_controller(backend, **options of Controller) starts one. At the end it must exit with 0."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Controller(*arguments, **options))

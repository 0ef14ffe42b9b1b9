"""Tests of the shards: a fault here would lose the failures of other tests."""
import re
import sys

import rig

CONFTEST = """
import rig
pytest_plugins = ["rig.shards"]
rig.isolate()
"""
TESTS = """
import os, signal, socket, warnings
import pytest

@pytest.fixture(scope="session")
def port():
    with socket.create_server(("127.0.0.1", 80)):
        yield

@pytest.fixture(scope="module")
def shared():
    return []

@pytest.fixture(scope="session")
def leaky():
    yield
    raise RuntimeError("left a mess")

@pytest.mark.parametrize("number", range(6))
def test_each_shard_has_its_own_network(port, number):
    warnings.warn("mind the gap")

@pytest.mark.parametrize("number", range(3))
def test_a_batch_stays_together(shared, number):
    assert len(shared) == number
    shared.append(number)

def test_death(shared):
    os.kill(os.getpid(), signal.SIGKILL)

def test_the_rest_of_its_batch(shared):
    assert shared == []

def test_failure(leaky):
    print("last words")
    assert [1, 2] == [1, 3]
"""


def test_every_test_is_reported_whatever_becomes_of_its_shard(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_it.py").write_text(TESTS)
    said = rig.run(sys.executable, "-m", "pytest", "--shards=3", cwd=tmp_path, status=1,
                   env={"PYTHONPATH": rig.process.TOP / "tests", "PYTEST_ADDOPTS": None}).stdout
    assert re.search(r"= 1 failed, 10 passed, 6 warnings, 2 errors in .*\n$", said), said
    assert re.search(r"test_death _+\nthe shard ended with status 137", said), said
    for text in "At index 1 diff: 2 != 3", "last words", "left a mess", "mind the gap":
        assert text in said

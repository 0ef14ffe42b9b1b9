"""`diskwarden truenas`: kill -9 after each API call, lost replies, and two runs at once."""
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import Daemon, binary, check_sanitizers, faults
from truenas_support import CREATE_A, NOTHING, ONLY_A, on, refused

DELETE_A = "delete", "a"


def crashes(nas, order, prepare=lambda: None):
    """Yields after each crash, one call later each time, until the command gets to its end."""
    command, spawning = Daemon("truenas"), threading.Lock()

    def kill(call, proceed):
        with spawning:
            command.signal(signal.SIGKILL)
        raise ConnectionResetError

    def run():
        with spawning:
            command.spawn([binary(), "truenas", *order, "--backend-config", nas.config()])
        return command.wait_exit()

    nas.login_limit = 1000
    kill_after = faults.after_effect(kill)
    for step, call, count, status in faults.sweep(nas.faults, lambda _: kill_after, prepare, run):
        check_sanitizers(command.logs())
        assert status == (-signal.SIGKILL if call else 0), command.logs()
        if call:
            yield step
    assert count == step - 1 >= 10


@pytest.mark.slow
def test_create_converges_after_a_crash_at_any_call(truenas):
    for count in crashes(truenas, CREATE_A):
        had_zvol = bool(truenas.inventory()["zvols"])
        made = truenas.json(*CREATE_A)
        assert (made["state"], made["drift"], made["new"]) == ("ready", [], not had_zvol), count
        assert truenas.inventory() == ONLY_A and truenas.lun("a").naa == made["naa"], count
        truenas.cli(*DELETE_A)


@pytest.mark.slow
@on("13.0", "25.10", pytest.param("24.10", marks=pytest.mark.release))
def test_delete_converges_after_a_crash_at_any_call(truenas):
    for count in crashes(truenas, DELETE_A, lambda: truenas.cli(*CREATE_A)):
        truenas.cli(*DELETE_A)
        assert truenas.inventory() == NOTHING and not truenas.tgt.targets and truenas.iscsi.initiators, count


@pytest.mark.slow
@on("13.0")  # It has the most steps.
def test_delete_clears_up_after_a_create_that_crashed(truenas):
    for count in crashes(truenas, CREATE_A):
        assert len(truenas.json("list")["volumes"]) == len(truenas.inventory()["zvols"]), count
        truenas.cli(*DELETE_A)
        assert truenas.inventory() == NOTHING, count


def test_a_half_deleted_volume_is_not_exported_again(truenas):
    def hang_up(call):
        if call.method == "iscsi.extent.delete":
            raise ConnectionResetError

    truenas.cli(*CREATE_A)
    truenas.before = hang_up
    assert truenas.json(*DELETE_A, status=1)["error"] == "unreachable"
    truenas.before = None
    assert truenas.json("list")["volumes"][0]["state"] == "deleting"
    assert "truenas delete a" in refused(truenas, "deleting", *CREATE_A)
    truenas.cli(*DELETE_A)
    assert truenas.json(*CREATE_A)["new"]


@pytest.mark.parametrize("method", ["pool.dataset.create", "iscsi.extent.create", "iscsi.target.create",
                                    "iscsi.targetextent.create"])
@on("24.10")  # libcurl repeats a request whose connection broke before any reply.
def test_a_lost_reply_makes_no_duplicate(truenas, method):
    truenas.faults.at(1, faults.lost_reply, when=lambda call: call.method == method)
    truenas.cli(*CREATE_A, status=None)
    assert truenas.faults.struck
    truenas.cli(*CREATE_A)
    assert truenas.inventory() == ONLY_A


@pytest.mark.parametrize("order, outcome", [(CREATE_A, ONLY_A), (DELETE_A, NOTHING)])
def test_a_run_that_is_overtaken_at_any_change_still_succeeds(truenas, order, outcome):
    def prepare():
        truenas.cli(*(DELETE_A if order == CREATE_A else CREATE_A))
        results.clear()

    def run(*_):
        results.append(truenas.json(*order))

    truenas.login_limit, results = 1000, []
    for turn, *_ in faults.sweep(truenas.faults, lambda _: faults.hook(run), prepare, run,
                                 when=lambda call: call.method.endswith((".create", ".update", ".delete"))):
        assert truenas.inventory() == outcome, turn
        assert sum(result.get("new", False) for result in results) <= 1
        assert len({result.get("naa") for result in results}) == 1
    assert turn > 4


def test_four_creates_at_once_make_one_volume(truenas):
    config = truenas.config()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: truenas.json(*CREATE_A, config=config), range(4)))
    assert truenas.inventory() == ONLY_A
    assert {result["naa"] for result in results} == {truenas.lun("a").naa}

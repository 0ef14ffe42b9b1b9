"""The controller follows the files that its config names, apart from the config itself."""
import pytest

from rig.agent import project

RELOADED = "reloaded the configuration"


def swap(path, text):
    project(path.parent, {path.name: text})


def overwrite(path, text):
    path.write_text(text)


def replace(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


@pytest.mark.parametrize("save", [swap, overwrite, replace])
def test_an_api_key_file_is_rotated_by_itself(truenas, csi_controller, tmp_path, save):
    key = tmp_path / "key"
    save(key, "1-expired")
    controller = csi_controller("truenas",
                                truenas.config(httpConnection={"apiKey": None, "apiKeyFile": str(key)}))
    assert controller.code("ListVolumes") != "OK"
    save(key, truenas.api_key)
    controller.wait_log(RELOADED)
    assert controller.code("ListVolumes") == "OK"

    save(key, "")
    controller.wait_log("keeping the configuration as it was: .*apiKeyFile names an empty file")
    assert controller.code("ListVolumes") == "OK"
    save(key, truenas.api_key)
    controller.wait_log(RELOADED, 2)
    assert truenas.api_key not in controller.logs()

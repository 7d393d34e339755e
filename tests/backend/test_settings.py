"""What a real server gets of the machine, without starting one."""

import pytest

from ascendsim import AscendsimError, Scenario
from ascendsim.scenario.cluster import DEVICES, plan_cluster
from ascendsim_backend.devices import Devices
from ascendsim_backend.npu_binding import profile_of


def placed(*named):
    instances = {f"s{index}": {"env": {DEVICES: each} if each else {}} for index, each in enumerate(named)}
    scenario = Scenario.model_validate({"instances": instances})
    devices = Devices(scenario, ["4", "5"])
    return [devices.placed(each, scenario.instances[each.name]).env[DEVICES] for each in plan_cluster(scenario)]


@pytest.mark.parametrize(
    ("named", "got"), [((None, None), ["4", "5"]), ((None, "4"), ["5", "4"]), (("0", None), ["4", "5"])]
)
def test_instances_stay_within_the_visible_devices_and_share_none_by_chance(named, got):
    assert placed(*named) == got


@pytest.mark.parametrize(("named", "words"), [(("7",), "not visible"), ((None, None, None), "more devices than the 2")])
def test_a_device_that_is_not_there_is_bad_input(named, words):
    with pytest.raises(AscendsimError, match=words):
        placed(*named)


def test_a_card_has_its_profile():
    cards = "Ascend910B2C", "Ascend910B3", "Ascend910B4", "Ascend910B4-1", "Ascend910_9382", "Ascend310P3", "other"
    assert list(map(profile_of, cards)) == ["910b2", "910b3", "910b4", "910b3", "a3", "310p3", None]

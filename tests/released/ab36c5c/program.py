"""A user's program, written against the Python API of ab36c5c. It prints what it learns, as JSON."""

import json
from pathlib import Path

import ascendsim

file = Path(__file__).with_name("every-key.yaml")
scenario = ascendsim.load(file, overrides=["budget=null"])
assert isinstance(scenario, ascendsim.Scenario)
good = ascendsim.run(scenario, target="0.26.0rc1", backend="sim", vllm=None, runner="light", seed=3, host_network=False)
assert isinstance(good, ascendsim.Report)
bad = ascendsim.run(ascendsim.load(file, overrides=["budget=null", "mocks.transfer=user_mocks:LossyTransfer"]))
try:
    ascendsim.run("no-such-scenario")
except ascendsim.AscendsimError as error:
    unusable = [error.where, bool(error.problem), bool(error.remedy)]

print(
    json.dumps(
        {
            "good": [good.verdict, good.target, good.vllm, good.backend, good.runner, good.seed, good.timing],
            "completed": good.metrics["completed"],
            "slow": good.to_dict()["metrics"]["mean_tpot_ms"] > 10,
            "sockets": sorted({(row.instance, row.type, row.mode) for row in good.sockets if row.messages}),
            "bad": [bad.verdict, [(each.check, each.severity, each.instance, each.refusal) for each in bad.findings]],
            "unusable": unusable,
        }
    )
)

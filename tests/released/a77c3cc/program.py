import ascendsim

scenario = ascendsim.load("pd-mooncake", overrides=["workload.requests=20"])
report = ascendsim.run(scenario, target="0.26.0rc1", runner="light")
assert report.verdict == "pass", report.findings

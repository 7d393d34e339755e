"""This benchmark gives the CPU time of cold commands, against that of importing the target."""

import json
import statistics

from measure import ascendsim, cost, import_cpu_s, parser, workspace

from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve


def three_servers() -> str:
    """Return a script that starts two prefill servers and one decode server of Qwen3-8B, each on two devices."""
    sizes = {side: {"dp_size": 1, "tp_size": 2} for side in ("prefill", "decode")}
    lines = []
    for index, role in enumerate(["kv_producer", "kv_producer", "kv_consumer"]):
        config = {"kv_connector": "MooncakeConnectorV1", "kv_role": role, "kv_port": 36000 + 100 * index}
        lines.append(
            f"ASCEND_RT_VISIBLE_DEVICES={2 * index},{2 * index + 1} vllm serve Qwen/Qwen3-8B --port {8100 + index} "
            f"-tp 2 --kv-transfer-config '{json.dumps(config | {'kv_connector_extra_config': sizes})}' &"
        )
    return "\n".join(lines)


def main() -> None:
    name = parser(__doc__).parse_args().target
    target = resolve(name, None, Cache())
    with workspace() as folder:
        (script := folder / "three.sh").write_text(three_servers())
        run = ascendsim("run", "pd-mooncake", "--target", name)
        jobs = {
            "import the engine and the worker": lambda: import_cpu_s(target, folder),
            "run pd-mooncake --runner light": lambda: cost([*run, "--runner", "light"]).cpu_s,
            "run pd-mooncake": lambda: cost(run).cpu_s,
            "check three servers of Qwen3-8B": lambda: cost(ascendsim("check", script, "--target", name)).cpu_s,
        }
        rounds = [[job() for job in jobs.values()] for _ in range(4)][1:]  # The first round fills the caches.
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for job, seconds in zip(jobs, medians, strict=True):
        print(f"{job:36}{seconds:6.1f} CPU s{seconds / medians[0]:6.2f} imports{seconds / medians[2]:6.2f} runs")


if __name__ == "__main__":
    main()

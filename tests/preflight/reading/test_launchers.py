"""A launcher that a page or a folder brings is read."""

import pytest

LAUNCHER = """
import argparse, subprocess
parser = argparse.ArgumentParser()
parser.add_argument("--dp-size", type=int)
parser.add_argument("--vllm-start-port", type=int, default=7100)
args = parser.parse_args()
for dp_rank in range(args.dp_size):
    devices, port = str(dp_rank * args.tp_size), args.vllm_start_port + dp_rank
    text = open("run.sh").read()
    if args.dp_size == 1:
        text = "\\n".join(line for line in text.splitlines() if "--data-parallel-rank" not in line)
    subprocess.run(["bash", "-c", text, "run", devices, str(dp_rank), str(port), str(args.dp_size)])
"""
TEMPLATE = """
ASCEND_RT_VISIBLE_DEVICES=$1 vllm serve moe-tiny --port $3 --data-parallel-size $4 \\
  --data-parallel-rank $2 \\
  --enforce-eager
"""
COMMAND = "python launch_online_dp.py --dp-size {} --dp-address 192.0.2.1\n"


def page(size, launcher=LAUNCHER):
    return f"```python{launcher}```\n```bash{TEMPLATE}```\n```bash\n{COMMAND.format(size)}```\n"


def flags(made):
    every = [each.args for each in made.scenario.instances.values()]
    return [(int(args["port"]), "data-parallel-rank" in args, args["enforce-eager"]) for args in every]


@pytest.mark.parametrize(
    ("size", "wanted"), [(1, [(7100, False, True)]), (2, [(7100, True, True), (7101, True, True)])]
)
def test_a_pages_launcher_gives_its_own_arguments_defaults_and_lines(plan, size, wanted):
    assert flags(plan(page(size), suffix="md")) == wanted


def test_a_launcher_beside_a_script_is_read_too(plan, write):
    write(LAUNCHER, "launch_online_dp.py")
    write(TEMPLATE, "run.sh")
    assert flags(plan(COMMAND.format(1))) == [(7100, False, True)]


def test_an_argument_that_we_do_not_know_is_a_gap(plan):
    text = page(2, LAUNCHER.replace("str(args.dp_size)]", "str(args.dp_size), flavour]"))
    made = plan(text.replace(TEMPLATE, "\nvllm serve moe-tiny --port $2\n"), suffix="md")
    assert "it gives the template `flavour`" in made.reading.gaps[0].what


def test_a_page_may_start_decode_before_prefill(plan):
    config = """'{"kv_connector": "MooncakeConnectorV2", "kv_role": "%s"}'"""
    serve = f"```bash\nvllm serve moe-tiny --port $2 -dp $3 -dpn $4 --kv-transfer-config {config}\n```\n"
    starts = (f"Start {side}:\n```bash\n{COMMAND.format(size)}```\n" for side, size in (("Decode", 3), ("Prefill", 2)))
    made = plan(serve % "kv_producer" + serve % "kv_consumer" + "".join(starts), suffix="md")
    assert sorted(made.scenario.instances) == ["decode1", "decode2", "decode3", "prefill1", "prefill2"]


def test_a_later_launcher_that_lacks_the_commands_options_is_not_meant(plan):
    own = LAUNCHER.replace("args = parser", 'parser.add_argument("--dp-address")\nargs = parser')
    other = LAUNCHER.replace("7100", "7200")
    assert flags(plan(f"```python{own}```\n{page(1, other)}", suffix="md")) == [(7100, False, True)]


def test_two_clusters_whose_templates_have_one_name_each_get_their_own(plan):
    def template(role, port):
        config = f'{{"kv_connector": "MooncakeConnectorV2", "kv_role": "{role}", "kv_port": {port}}}'
        return f"```bash{TEMPLATE.rstrip()} --kv-transfer-config '{config}'\n```\n"

    def command(size, address):
        return f"```bash\npython launch_online_dp.py --template run.sh --dp-size {size} --dp-address {address}\n```\n"

    servers = (
        f"Save run.sh on each node.\n\nFirst:\n\n{template('kv_producer', 30000)}\n{template('kv_consumer', 31000)}"
    )
    made = plan(f"```python{LAUNCHER}```\n{servers}{command(1, '192.0.2.1')}{command(2, '192.0.2.2')}", suffix="md")
    roles = [each.args["kv-transfer-config"]["kv_role"] for each in made.scenario.instances.values()]
    assert roles == ["kv_producer", "kv_consumer", "kv_consumer"]


@pytest.mark.parametrize(
    ("address", "hosts"), [("xx.xx.xx.1", 1), ("xx.xx.xx.1/2", 2), ("10.0.0.1/2/3", 2), ("10.0.0.1-2", 2), ("xxx", 2)]
)
def test_a_template_that_lists_the_address_of_each_node_runs_on_several_hosts(plan, address, hosts):
    serve = f"```bash\nHCCL_IF_IP={address} vllm serve moe-tiny --port $2 -dp $3 -dpn $4\n```\n"
    start = "python launch_online_dp.py --dp-size 2 --dp-size-local 1 --dp-address xx.xx.xx.1 --dp-rank-start"
    made = plan(f"{serve}```bash\n{start} 0\n{start} 1\n```\n", suffix="md")
    assert len({each.host for each in made.scenario.instances.values()}) == hosts

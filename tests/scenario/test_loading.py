import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ascendsim import AscendsimError, Scenario, load
from ascendsim.scenario.loading import bundled

MINIMAL = "instances:\n  a: {}\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{inner}'] * 9)}]\n" for inner, name in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("instances:\n  a: {args: [}\n", 2, "not valid YAML"),
        ("instances:\n\ta: {}\n", 2, "Use spaces"),
        (MINIMAL + "worklod: {}\n", 3, "Did you mean 'workload'"),
        ("instances:\n  a:\n    tensor-parallel-size: 2\n", 3, "go under 'args'"),
        (MINIMAL + "workload:\n  requests: many\n", 4, 'workload.requests cannot be "many"'),
        (MINIMAL + "workload:\n  requests: true\n", 4, "should be a number"),
        (MINIMAL + "workload: {input_tokens: [9, 3]}\n", 3, "the smaller first"),
        (MINIMAL + "workload: {input_tokens: 9, shared_prefix_tokens: 10}\n", 3, "longer than the shortest prompt"),
        (MINIMAL + "faults:\n  - {kind: kil, instance: a, at: 1}\n", 4, "Did you mean 'kill'"),
        (MINIMAL + "faults:\n  - {kind: kill, instance: b, at: 1}\n", 4, "no instance 'b'"),
        (MINIMAL + "faults:\n  - {kind: abort, request: 8}\n", 4, "the last one is 7"),
        (MINIMAL + "seed: 1\nseed: 2\n", 4, "given twice, first on line 3"),
        (MINIMAL + "version: 2\n", 3, "Upgrade ascendsim"),
        (MINIMAL + "model: !!python/name:os.system x\n---\n", 4, "one scenario to a file"),
        (MINIMAL + "seed: !!python/name:os.system x\n", 3, "is not allowed"),
        (MINIMAL + "model: \u201cqwen3-8b\u201d\n", 3, "straight quotes"),
        ("instances:\n  a:\n    args: vllm serve m\n", 3, "without 'vllm serve'"),
        ("seed: 1\n", 1, "'instances' is missing"),
        ("a: " + "[" * 5000, 1, "nested deeper than the limit"),
        ("a: &a [*a]\n", 1, "refers to itself"),
        (BOMB, 1, "more than the limit of 20000 values"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_named_with_its_line_and_remedy(write, text, line, words):
    path = write(text)
    with pytest.raises(AscendsimError) as raised:
        load(path)
    assert raised.value.where == f"{path}:{line}"
    assert words in str(raised.value)


def test_a_huge_file_is_refused(write):
    with pytest.raises(AscendsimError, match="larger than the limit of 256 KiB"):
        load(write(MINIMAL + "#" * 300_000))


def test_a_misspelt_name_gets_the_nearest_bundled_one():
    with pytest.raises(AscendsimError, match="Did you mean 'pd-mooncake'"):
        load("pd-moncake")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# \u6d4b\u8bd5\n{text}".encode("gbk"),
    ],
)
def test_other_editors_files_read_the_same(write, encode):
    assert load(write(encode(bundled()["kv-pool"].read_text()))).model_dump() == load("kv-pool").model_dump()


def test_versions_and_environment_values_keep_their_spelling(write):
    scenario = load(write("target: 0.10\ninstances:\n  a:\n    env: {A: 010, B: off, C: null}\n"))
    assert (scenario.target, scenario.instances["a"].env) == ("0.10", {"A": "010", "B": "off", "C": None})


def test_pasted_flags_read_like_a_mapping(write):
    text = """
instances:
  a:
    args: >
      -tp 2 --enforce_eager \\
      --kv-transfer-config '{"kv_role": "kv_both"}' --kv-transfer-config.kv_port=1
"""
    assert load(write(text)).instances["a"].args == {
        "tensor-parallel-size": "2",
        "enforce-eager": True,
        "kv-transfer-config": {"kv_role": "kv_both", "kv_port": 1},
    }


def test_an_override_changes_only_its_own_copy_of_an_alias(write):
    path = write("instances:\n  a: &same {args: {max-num-seqs: 4}}\n  b: *same\n")
    instances = load(path, overrides=["instances.b.args.max_num_seqs=2"]).instances
    assert [each.args["max-num-seqs"] for each in instances.values()] == [4, 2]


@pytest.mark.parametrize("override", ["seed", "seed=x", "instances.sever.host=h", "workload.requests.n=1"])
def test_a_bad_override_is_blamed_and_not_the_file(override):
    with pytest.raises(AscendsimError) as raised:
        load("single", overrides=[override])
    assert raised.value.where == f"--set {override}"


@given(st.integers(0, 600), st.integers(0, 8), st.text("{}[]:,-&*!|>'\"#%@` \n\tax1.", max_size=6))
def test_no_damage_to_a_file_gives_a_traceback(tmp_path_factory, start, length, insert):
    text, path = bundled()["pd-mooncake"].read_text(), tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(text[:start] + insert + text[start + length :])
    try:
        outcome = load(path).instances
    except AscendsimError as error:
        outcome = error.where.startswith(str(path))
    assert outcome


@pytest.mark.parametrize("name", bundled())
def test_the_json_schema_takes_a_bundled_scenario_and_refuses_a_typo(name):
    validator = jsonschema.Draft202012Validator(Scenario.model_json_schema())
    data = YAML(typ="safe").load(bundled()[name])
    validator.validate(data)
    assert not validator.is_valid(data | {"worklod": {}})

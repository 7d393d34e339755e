"""What the gate counts as a change, outside the target's Python."""

import shutil
from dataclasses import replace

import pytest
from outcomes import edit

from ascendsim.gate.change import change_between, surroundings_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve
from ascendsim.targets.tree import Tree

pytestmark = pytest.mark.target("0.35.0rc1")
CHECK = "TORCH_CHECK(slice_offset >= 0,"


@pytest.mark.parametrize(
    ("old", "new", "is_code"),
    [
        (CHECK, CHECK.replace(">=", ">"), True),
        ("int slice_offset, int slice_size", "int slice_offset, int slice_size=0", True),
        (CHECK, f"\n\n{CHECK}", False),
    ],
)
def test_a_changed_check_or_schema_changes_the_statements_that_call_the_op(target, tmp_path, old, new, is_code):
    base = resolve(target, None, Cache())
    sources = shutil.copytree(base.sources, tmp_path / "sources")
    edit(sources / "csrc/torch_binding.cpp", old, new)
    change = change_between(base, replace(base, sources=sources))
    assert any("lora" in name and each.target.lines for name, each in change.files.items()) == is_code


@pytest.mark.parametrize(("kernel", "lines"), [("tl.store(out, 2)", {6}), ("tl.store(out, 1)  # the same", None)])
def test_a_changed_triton_kernel_changes_the_statements_that_launch_it(target, tmp_path, kernel, lines):
    def tree(folder, body):
        (package := tmp_path / folder / "vllm_ascend").mkdir(parents=True)
        text = f"@triton.jit\ndef fill(out):\n    {body}\ndef run(out):\n    grid = (1,)\n    fill[grid](out)\n"
        (package / "filling.py").write_text(text)
        return replace(resolve(target, None, Cache()), ascend=Tree(package.parent, "vllm_ascend"))

    change = change_between(tree("old", "tl.store(out, 1)"), tree("new", kernel)).files.get("vllm_ascend/filling.py")
    assert (change and change.target.lines) == lines


def test_a_vllm_without_git_is_known_by_its_content(target, write):
    file = write("x = 1", "vllm/__init__.py")
    own = replace(resolve(target, None, Cache()), vllm=Tree(file.parent.parent, "vllm"))
    before = surroundings_of(own)
    assert surroundings_of(own) == before
    file.write_text("x = 2")
    assert surroundings_of(own) != before


@pytest.mark.parametrize(("kept", "lines"), [(9, {11}), (2, set(range(2, 12)))], ids=["renamed", "rewritten"])
def test_of_a_renamed_file_only_the_edited_statements_have_changed(target, tmp_path, kept, lines):
    def tree(name, numbers):
        (package := tmp_path / name / "vllm_ascend").mkdir(parents=True)
        (package / f"{name}.py").write_text("def run():\n" + "".join(f"    call({each})\n" for each in numbers))
        return replace(resolve(target, None, Cache()), ascend=Tree(package.parent, "vllm_ascend"))

    change = change_between(tree("old", range(10)), tree("new", [*range(kept), *range(20 + kept, 30)]))
    assert change.files["vllm_ascend/new.py"].target.lines == lines
    assert change.edited == ("vllm_ascend/new.py",)

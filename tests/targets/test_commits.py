import pytest
from repositories import commit, git

from ascendsim import AscendsimError
from ascendsim.targets import commits
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

PLUGIN = {"vllm_ascend/__init__.py": "def register(): pass\n"}
SHA = "a" * 40


@pytest.fixture
def cache(tmp_path):
    for version in ("0.19.0", "0.20.0"):
        (folder := tmp_path / "cache/vllm" / version / "vllm").mkdir(parents=True)
        (folder / "_version.py").write_text(f"__version__ = '{version}'")
    return Cache(tmp_path / "cache")


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "a@b").mkdir()
    commit(folder, "first", PLUGIN | {"Dockerfile": "ARG VLLM_TAG=v0.19.0\n", ".github/vllm-main-verified.commit": SHA})
    for day in (10, 11, 19):
        commit(
            folder, f"day {day}", {"Dockerfile": f"ARG VLLM_COMMIT={SHA}\n", "vllm_ascend/day.py": f"DAY = {day}"}, day
        )
    commit(folder, "last", {"Dockerfile": "ARG VLLM_TAG=v0.20.0\n"}, 20)
    return folder


def test_a_commit_runs_without_a_change_to_the_work_tree(clone, cache):
    (clone / "vllm_ascend/day.py").write_text("edited")
    target = resolve(f"{clone}@HEAD~2", None, cache, runtime=False)
    assert (target.ascend.folder / "day.py").read_text() == "DAY = 11"
    assert target.name == f"{clone}@{git(clone, 'rev-parse', 'HEAD~2')[:10]}"
    assert git(clone, "status", "--short") == "M vllm_ascend/day.py"
    assert resolve(str(clone), None, cache, runtime=False).ascend.root == clone


@pytest.mark.parametrize(
    ("back", "vllm", "is_nearest"), [(4, "0.19.0", False), (2, "0.19.0", True), (1, "0.20.0", True)]
)
def test_a_commit_that_names_no_release_gets_the_nearest(clone, cache, back, vllm, is_nearest):
    target = resolve(f"{clone}@HEAD~{back}", None, cache, runtime=False)
    assert (str(target.vllm_version), "the nearest" in target.notes[0]) == (vllm, is_nearest)
    assert f"pins vLLM's commit {SHA[:10]}" in target.notes[-1]


@pytest.mark.parametrize("revision", ["nothing", "--output=x", ""])
def test_an_unknown_commit_is_bad_input(clone, cache, revision):
    with pytest.raises(AscendsimError, match="Name a git checkout and a commit"):
        resolve(f"{clone}@{revision}", None, cache, runtime=False)


def test_the_titles_between_two_commits_are_those_that_change_the_package(clone):
    assert commits.titles_between(clone, "HEAD~3", "HEAD") == ["day 19", "day 11"]
    assert commits.titles_between(clone, "HEAD", "HEAD~3") == ["day 19", "day 11"]


def test_the_merge_base_is_where_the_branch_has_left_main(clone):
    git(clone, "switch", "-c", "work", "HEAD~1")
    start = git(clone, "rev-parse", "HEAD")
    commit(clone, "own")
    assert commits.merge_base(clone, "HEAD") == start
    git(clone, "branch", "-m", "main", "trunk")
    with pytest.raises(AscendsimError, match="--base"):
        commits.merge_base(clone, "HEAD")

import io
import tarfile

import pytest
from packaging.requirements import Requirement

from ascendsim import AscendsimError
from ascendsim.targets import archive
from ascendsim.targets import target as targets
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import own_requirements

PLUGIN = "def register():\n    pass\n"


def source_archive(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"top/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A package index in a folder, with vllm-ascend 9.1.0rc1 and its vLLM."""
    folder = tmp_path / "index"
    folder.mkdir()
    for package, version in (("vllm_ascend", "9.1.0rc1"), ("vllm", "9.1.0")):
        files = {f"{package}/__init__.py": PLUGIN, "PKG-INFO": f"Version: {version}\n", "setup.py": "raise SystemExit"}
        source_archive(folder / f"{package}-{version}.tar.gz", files)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setattr(targets, "ensure_runtime", lambda *args: ())
    monkeypatch.setattr(targets, "ensure_torch_npu", lambda *args: None)
    return folder


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def test_a_release_brings_its_vllm_then_works_offline_and_can_be_removed(index, cache):
    assert str(targets.resolve("v9.1.0rc1", None, cache).vllm_version) == "9.1.0"
    for file in index.iterdir():
        file.unlink()
    assert targets.resolve("9.1.0rc1", None, cache).ascend.exists()
    targets.remove_release("9.1.0rc1", cache)
    assert cache.entries("vllm_ascend") == cache.entries("vllm") == []


def test_an_unknown_release_gets_the_nearest(index, cache):
    with pytest.raises(AscendsimError, match=r"Did you mean '9\.1\.0rc1'"):
        targets.resolve("9.1.0", None, cache)


def test_a_damaged_download_is_not_kept(index, cache):
    (index / "vllm_ascend-9.1.0rc1.tar.gz").write_bytes(b"not an archive")
    with pytest.raises(AscendsimError, match="damaged"):
        targets.resolve("9.1.0rc1", None, cache)
    assert cache.entries("vllm_ascend") == []


def test_a_checkout_names_its_vllm_or_asks_for_it(index, cache, write):
    checkout = str(write(PLUGIN, "checkout/vllm_ascend/__init__.py").parent.parent)
    with pytest.raises(AscendsimError, match="--vllm"):
        targets.resolve(checkout, None, cache)
    assert str(targets.resolve(checkout, "9.1.0", cache).vllm_version) == "9.1.0"
    write("ARG VLLM_TAG=v9.1.0\n", "checkout/Dockerfile")
    assert str(targets.resolve(checkout, None, cache).vllm_version) == "9.1.0"


def test_installed_means_this_environments_packages(index, cache, write, monkeypatch):
    with pytest.raises(AscendsimError, match="not installed"):
        targets.resolve("installed", None, cache)
    write(PLUGIN, "site/vllm_ascend/__init__.py")
    write("Version: 9.2.0\n", "site/vllm-9.2.0.dist-info/METADATA")
    monkeypatch.syspath_prepend(write("", "site/vllm/__init__.py").parent.parent)
    assert str(targets.resolve("installed", None, cache).vllm_version) == "9.2.0"


def test_unpacking_leaves_out_binaries_and_stays_in_its_folder(tmp_path):
    files = {"vllm/__init__.py": "", "vllm/_C.so": "", "vllm/../../escaped.py": "", "tests/test.py": ""}
    archive.unpack(source_archive(tmp_path / "a.tar", files), "vllm", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["__init__.py", "a.tar"]


def test_a_target_gets_its_own_transformers_and_what_the_runtime_lacks_but_no_device_libraries():
    of_vllm, of_ascend = ["transformers>=5", "numpy<1", "brand-new"], ["transformers==4.57.1", "torch-npu==2.8"]
    wanted = own_requirements([*map(Requirement, of_vllm)], [*map(Requirement, of_ascend)])
    assert list(map(str, wanted)) == ["brand-new", "transformers==4.57.1"]

import pytest
from outcomes import errors

from ascendsim import load
from ascendsim.scenario.models import find_model
from ascendsim.scenario.presets import PRESETS, is_only_similar, preset_for, quantisation_in


@pytest.mark.parametrize(
    ("path", "preset", "bits"),
    [
        ("/weights/GLM-5.2-w4a8", "glm-5.2", "w4a8"),
        ("Eco-Tech/Qwen3.8-Flash-Next-w4a8c8-mxfp", "qwen3.8-flash-next", "w4a8c8-mxfp"),
        ("/m/DeepSeek-V4-Flash-w8a8-mtp", "deepseek-v4-flash", "w8a8"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-7B", "deepseek-r1-distill-qwen-7b", None),
        ("Qwen/Qwen3-30B-A3B-Instruct-2507", "qwen3-30b-a3b-2507", None),
        ("/m/Kimi-K3-w4a8-QuaRot-experts256", "kimi-k3-e256", "w4a8"),
        ("/m/Kimi-K3-w4a8-e128", "kimi-k3", "w4a8"),
        ("/m/Qwen2.5-32B", "qwen2.5-32b-base", None),
        ("qwen2.5-32b", "qwen2.5-32b", None),
        ("/root/.cache/modelscope/hub/Qwen/Qwen2___5-32B-Instruct", "qwen2.5-32b", None),
        ("/m/DeepSeek-V3.7", None, None),
        ("/m/Qwen3.5-7B", None, None),
        ("vllm-ascend/DeepSeek-V3.2-W8A8-Pruning", "deepseek-v3.2-pruning", "w8a8"),
        ("vllm-ascend/DeepSeek-V3.2-W8A8", "deepseek-v3.2", "w8a8"),
        ("wemaster/deepseek_mtp_main_random_bf16", "deepseek-mtp-main-random", None),
        ("deepseek-ai/DeepSeek-V2-Lite-Chat", "deepseek-v2-lite", None),
        ("deepseek-ai/DeepSeek-V2.5", None, None),
        ("zai-org/GLM-4.5-Air", "glm-4.5-air", None),
        ("zai-org/GLM-4.5V", None, None),
        ("Howeee/Qwen2.5-1.5B-apeach", "qwen2.5-1.5b-apeach", None),
        ("vllm-ascend/ilama-3.2-1B", "ilama-3.2-1b", None),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B", "deepseek-r1-distill-qwen-1.5b", None),
    ],
)
def test_a_path_names_its_preset_and_its_quantisation(path, preset, bits):
    assert (preset_for(path), quantisation_in(path)) == (preset, bits)


@pytest.mark.parametrize(("name", "is_similar"), [("Qwen3-8B", False), ("Qwen3-8B-128K", True)])
def test_a_folder_in_the_hubs_cache_names_its_model(name, is_similar):
    assert is_only_similar(f"/hub/models--Qwen--{name}/snapshots/b51c4308", "qwen3-8b") == is_similar


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_has_a_source_and_dimensions(name):
    assert PRESETS[name]["source"]
    assert find_model(load("single", overrides=[f"model={name}"])).shape.layers > 1


@pytest.mark.target("0.35.0rc1")
def test_a_refusal_that_rests_on_a_guess_is_unsupported_and_asks_for_the_model(play):
    too_long = "instances.server.args.max-model-len=9900000"
    assert errors(play("single", "model=qwen3.5-27b", too_long)) == ["start"]
    report = play("single", "model=qwen3.8-27b", too_long)
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert "--model" in report.unsupported[0].what
    assert any("qwen3.5-27b stands in" in note for note in report.notes)

"""Where no true config of a model is public, ours is a guess. A failed start may then be the guess's fault."""

from ascendsim.checks.start import StartFailed
from ascendsim.findings import Finding, Gap
from ascendsim.scenario.models import Model

_WITHOUT_MODEL = ("connector", "parallel-config")
_ON_WEIGHTS = ("kv-cache-memory", "weights")


def without_guesswork(findings: list[Finding], model: Model) -> tuple[list[Finding], list[Gap]]:
    """Return the findings that hold whatever the true model is, and a gap for each of the others."""
    doubtful = [each for each in findings if isinstance(each.details, StartFailed) and _rests_on(each.details, model)]
    remedy = "Give the model's own folder, with `--model` or the key `model`"
    gaps = [
        Gap(
            f"a model whose config is partly guessed. {remedy}. The start ended with {each.message}",
            each.instance,
            each.where,
        )
        for each in doubtful
    ]
    # The peers of an instance that has failed may wait for it in vain.
    others = [each for each in findings if each not in doubtful and not (doubtful and each.code == "never-ready")]
    return others, gaps


def _rests_on(failure: StartFailed, model: Model) -> bool:
    if failure.error.startswith("vllm serve: error"):
        return False
    if model.guesses:
        return failure.topic not in _WITHOUT_MODEL
    return model.quantisation is not None and (failure.topic in _ON_WEIGHTS or "quantiz" in failure.error.lower())

"""The 310P has no kernels for bfloat16. The target does not check that, so a real server dies in its first kernel."""

from collections.abc import Iterator

from ascendsim.findings import Details, Severity
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.reading.problem import Problem
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.models import find_model


class NoBfloat16(Details, check="start", code="no-bfloat16"):
    """A server would use bfloat16 on the 310P, which has no kernels for it."""

    from_config: bool  # The server names no dtype, so it has that of the model's config.

    def describe(self) -> str:
        origin = "the model's config" if self.from_config else "--dtype"
        return f"{origin} asks for bfloat16, and the 310P has no kernels for that"


def dtype_problems(plan: Plan) -> Iterator[Problem]:
    if find_device(plan.scenario).generation != "_310P":
        return
    model = find_model(plan.scenario)
    configs = model.config, model.text_config
    has_bfloat16 = any(config.get(key) == "bfloat16" for config in configs for key in ("dtype", "torch_dtype"))
    # Weights that were quantised for the 310P may have float16, where our preset has bfloat16.
    is_guessed = bool(model.quantisation or model.guesses or plan.scenario.stands_in_for)
    for name, served in plan.servers.items():
        dtype = plan.scenario.instances[name].args.get("dtype", "auto")
        from_config = dtype == "auto"
        if dtype == "bfloat16" or (from_config and has_bfloat16):
            severity: Severity = "warning" if from_config and is_guessed else "error"
            yield Problem(NoBfloat16(from_config), served.where("dtype"), "Use --dtype float16.", name, severity)

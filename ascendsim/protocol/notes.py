"""Most runs have these notes. A terminal shows their short forms, in one line."""

COMPILER_BYPASSED = (
    "torch.compile was bypassed. Graphs were replayed through the target's wrapper, but nothing was fused."
)
QUICK_START = (
    "To start faster, equal layers ran only once in repeated warm-up passes, "
    "and in the capture of graphs for larger batches than this workload can make."
)
LAYERS_CUT = (
    "In each forward pass, equal layers ran only once, and so did equal dummy batches. "
    "Every layer's KV was still checked, but times and counts of ops are too low. `scale: full` runs everything."
)
ONE_PROXY_WORKER = "The proxy ran with one worker process."

SHORT_FORMS = {
    COMPILER_BYPASSED: "no torch.compile",
    QUICK_START: "a shorter warm-up",
    LAYERS_CUT: "equal layers only once, so times are too low",
    ONE_PROXY_WORKER: "one proxy worker",
}

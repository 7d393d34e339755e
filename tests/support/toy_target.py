"""A target of a few lines, for tests of the search that need no run."""

from ascendsim.search.branches import NOT_RUN, RAN, Source

FILE = "vllm_ascend/runner.py"
TEXT = """\
def step(config, batch):
    'A docstring is no statement.'
    size = len(batch)
    if config.enforce_eager:
        size += 1
    if not size:
        return 0
    if wants_pipeline(config):
        size = send(size)
    return size

def wants_pipeline(config):
    return config.pipeline_parallel_size > 1

def send(size):
    return size * 2
"""
USUAL = (3, 4, 6, 8, 10, 13)
EAGER = (*USUAL, 5)
PIPELINE = (*USUAL, 9, 16)


def source_in(folder, text=TEXT):
    (folder / FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / FILE).write_text(text)
    return Source(folder)


def reach(lines):
    return {FILE: bytes(RAN if line in lines else NOT_RUN for line in range(30))}

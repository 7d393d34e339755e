"""This benchmark gives the CPU time of reading a profile of a million rows, against that of a tenth of it."""

import random
import tempfile
from pathlib import Path

from measure import ascendsim, cost


def seconds(rows: int, folder: Path) -> float:
    rng, file = random.Random(0), folder / "kernel_details.csv"
    with file.open("w") as out:
        out.write("Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us)\n")
        for row in range(rows):
            start = f"{1736405443881410 + 20 * row + rng.randrange(40)}.{rng.randrange(1000):03}\t"
            out.write(f"1,kernel{rng.randrange(200)},MatMul,AI_CORE,{start},{rng.uniform(1, 30):.3f},0\n")
    return cost(ascendsim("bubble", "--profile", file)).cpu_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        tenth, whole = (seconds(rows, Path(name)) for rows in (100_000, 1_000_000))
    print(f"100,000 rows {tenth:.1f} CPU s, 1,000,000 rows {whole:.1f} CPU s, {whole / tenth:.1f} x")

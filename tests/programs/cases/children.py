"""Each way to start a Python process gives a simulated one, in which a quarter of an hour passes at once."""

import concurrent.futures
import multiprocessing
import subprocess
import sys
import time

import torch.multiprocessing


def square(number):
    time.sleep(900)
    return number * number


def put(number, results):
    results.put(square(number))


if __name__ == "__main__":
    for method in ("spawn", "fork"):
        context = multiprocessing.get_context(method)
        results = context.Queue()
        child = context.Process(target=put, args=(3, results))
        child.start()
        print(method, results.get())
        child.join()
    results = torch.multiprocessing.get_context("spawn").Queue()
    torch.multiprocessing.spawn(put, args=(results,), nprocs=3)
    print("torch", sorted(results.get() for _ in range(3)))
    with multiprocessing.Pool(2) as pool:
        print("pool", pool.map(square, [4, 5]))
    with concurrent.futures.ProcessPoolExecutor(2) as executor:
        print("executor", list(executor.map(square, [6, 7])))
    code = "import time; time.sleep(900); print(input().upper())"
    print("subprocess", subprocess.check_output([sys.executable, "-c", code], input="text\n", text=True), end="")

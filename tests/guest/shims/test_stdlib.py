import pickle
import queue

import pytest
from in_process import StuckError

from ascendsim.events import Crashed
from ascendsim.guest.instrument import imports
from ascendsim.guest.shims.stdlib import futures, shared_objects, threading, time
from ascendsim.guest.shims.stdlib import queue as virtual_queue


@pytest.fixture
def library(simulation):
    for module in (time, threading, virtual_queue, futures):
        module.install()
    return imports.virtual


def test_threads_wake_in_the_order_of_virtual_time(simulation, library):
    clock, woken = library("time"), []

    def sleeper(seconds):
        clock.sleep(seconds)
        woken.append(seconds)

    def main():
        start = clock.monotonic()
        threads = [threading.Thread(target=sleeper, args=[seconds]) for seconds in (300, 100, 200)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return clock.monotonic() - start

    assert simulation.run(main) == 300
    assert woken == [100, 200, 300]


def test_a_queue_times_out_with_the_real_exception(simulation, library):
    with pytest.raises(queue.Empty):
        simulation.run(lambda: library("queue").Queue().get(timeout=5))
    assert simulation.world.now_ns == 5 * 10**9


def test_a_pool_runs_jobs_side_by_side(simulation, library):
    def main():
        with library("concurrent.futures").ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda number: library("time").sleep(1) or number, range(4)))

    assert simulation.run(main) == [0, 1, 2, 3]
    assert simulation.world.now_ns == 2 * 10**9


def test_a_lock_that_is_taken_twice_never_returns_and_a_reentrant_one_does(simulation):
    reentrant, plain = threading.RLock(), threading.Lock()
    assert simulation.run(lambda: reentrant.acquire() and reentrant.acquire())
    with pytest.raises(StuckError):
        simulation.run(lambda: plain.acquire() and plain.acquire())


def test_a_loop_that_polls_without_sleeping_lets_time_pass(simulation):
    def main():
        done = threading.Event()
        threading.Timer(2, done.set).start()
        while not done.wait(0):
            pass

    simulation.run(main)
    assert 2 <= simulation.world.now_ns / 10**9 < 5


def test_each_thread_has_its_own_locals(simulation):
    local, seen = threading.Local(), []

    def main():
        local.value = 1
        threading.Thread(target=lambda: seen.append(hasattr(local, "value"))).start()
        return local.value

    assert (simulation.run(main), seen) == (1, [False])


def test_a_thread_that_dies_is_reported(simulation):
    simulation.run(lambda: threading.Thread(target=lambda: 1 / 0, name="sender").start())
    [crash] = [event for event in simulation.world.events if isinstance(event, Crashed)]
    assert (crash.thread, crash.fatal, crash.message) == ("sender", False, "ZeroDivisionError: division by zero")


def test_a_shared_queue_keeps_its_order_and_its_limit(simulation):
    def main():
        shared = shared_objects.Queue(maxsize=2)
        shared.put("first")
        shared.put_nowait("second")
        with pytest.raises(queue.Full):
            shared.put("third", timeout=3)
        return shared.full(), shared.get(), shared.full(), shared.get(), shared.empty()

    assert simulation.run(main) == (True, "first", False, "second", True)
    assert simulation.world.now_ns >= 3 * 10**9


def test_a_copy_of_a_managers_dictionary_shares_its_content(simulation):
    def main():
        shared = shared_objects.Manager().dict({"a": 1})
        pickle.loads(pickle.dumps(shared))["b"] = 2
        return dict(shared), shared.get("c")

    assert simulation.run(main) == ({"a": 1, "b": 2}, None)


@pytest.mark.parametrize(("way", "knows"), [("lock", False), ("later item", False), ("item", True), ("event", True)])
def test_a_thread_learns_only_what_was_handed_to_it(simulation, library, way, knows):
    import queue as real

    from ascendsim.guest.eventloop import loop
    from ascendsim.guest.instrument import imports
    from ascendsim.guest.shims.stdlib import threading as virtual

    agent, known = (9, "stream", 0), []

    def main():
        lock, items, event = virtual.Lock(), imports.virtual(real.__name__).Queue(), virtual.Event()

        def work():
            loop.sleep(1)
            with lock:
                event.wait() if way == "event" else items.get()
            known.append(agent in loop.thread_state().clock)

        (thread := virtual.Thread(target=work)).start()
        if way != "item":
            items.put("early")
        loop.thread_state().learn({agent: 1})
        with lock:
            if way != "lock":
                items.put("late")
        event.set()
        thread.join()

    simulation.run(main)
    assert known == [knows]

"""Many small jobs on a CPU: one thread each beats all threads on one at a time."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_WORKERS = 8  # they share Python's lock, so further cores go to each worker's operators


def worker_count(device: torch.device, jobs: int) -> int:
    return max(1, min(torch.get_num_threads(), MOST_WORKERS, jobs)) if device.type == "cpu" else 1


def share_out(work: Callable[[Job, int], Result], jobs: Sequence[Job], workers: int) -> list[Result]:
    """`work(job, worker)` for each job, in the caller's autograd and autocast modes. The workers share torch's threads.

    >>> share_out(lambda job, worker: 2 * job, [1, 2, 3], workers=2)
    [2, 4, 6]
    """
    if workers == 1:
        return [work(job, 0) for job in jobs]
    threads, waiting, results = torch.get_num_threads(), deque(enumerate(jobs)), {}
    inference, grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    cast = ("cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"), False)

    def serve(worker: int) -> None:
        torch.get_num_threads()  # a thread's first such call would otherwise undo the next line
        torch.set_num_threads(max(1, threads // workers))
        try:
            with torch.inference_mode(inference), torch.set_grad_enabled(grad), torch.autocast(*cast):
                while True:
                    try:
                        position, job = waiting.popleft()
                    except IndexError:
                        return
                    results[position] = work(job, worker)
        finally:
            waiting.clear()  # after an error, the others stop too

    try:
        with ThreadPoolExecutor(workers - 1) as pool:
            others = [pool.submit(serve, worker) for worker in range(1, workers)]
            serve(0)
            for other in others:
                other.result()
    finally:
        torch.set_num_threads(threads)
    return [results[position] for position in range(len(jobs))]

"""Making each step's batch, in this process or ahead of time in others."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pneumoct.errors import ModelError
from pneumoct.threads import thread_count
from pneumoct.volume.geometry import Array

BatchMaker = Callable[[np.random.Generator], tuple[Array, ...]]
# Its number, a seed for PyTorch, and its batch.
Step = tuple[int, int, list[Tensor]]

_MOST_DEFAULT_WORKERS = 16


@dataclass(frozen=True)
class _Steps(Dataset[Step]):
    make_batch: BatchMaker
    seed: int

    def __getitem__(self, step: int) -> Step:
        rng = np.random.default_rng((self.seed, step))
        batch = [torch.from_numpy(part) for part in self.make_batch(rng)]
        return step, int(rng.integers(2**31)), batch


def batches(
    make_batch: BatchMaker, seed: int, steps: range, device: torch.device, workers: int | None
) -> Iterator[Step]:
    """A batch depends on the seed and its step alone, however many `workers` make them.

    With None, a GPU is fed by the spare cores. That holds on Linux only: elsewhere a worker copies
    all the scans, and runs the user's script again.
    """
    dataset, is_cuda = _Steps(make_batch, seed), device.type == "cuda"
    if workers is None:
        spare = min(thread_count() - 1, _MOST_DEFAULT_WORKERS)
        workers = spare if is_cuda and sys.platform == "linux" else 0
    if not workers:
        yield from map(dataset.__getitem__, steps)
        return
    try:
        yield from DataLoader(
            dataset,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=is_cuda,
            worker_init_fn=_use_one_core,
        )
    except RuntimeError as error:
        raise ModelError(
            f"A worker process failed ({str(error).strip().splitlines()[-1]}). If memory or "
            "shared memory ran out, lower `workers`."
        ) from error


def _use_one_core(worker: int) -> None:
    cv2.setNumThreads(0)
    threadpool_limits(1)

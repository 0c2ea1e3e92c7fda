"""Capsule routing as batched products against a plain loop, and the memory of a full-size step.

Usage: python benchmarks/routing.py
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from measuring import cost_of, machine

from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.loop import PlainAdam, Trainer
from pneumoct.train.images.capsules import (
    CapsuleNetwork,
    ConvolutionalCapsules,
    spread_loss,
    squash,
)
from pneumoct.train.images.examples import Images

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plain_routing import plain_layer

SIZE, BATCH = 512, 16


def one_step() -> None:
    network = CapsuleNetwork(
        "densenet121", Source(pretrained=False), size=SIZE, grid=32, classes=2, capsules=True
    )
    noise = np.random.default_rng(0).integers(256, size=(BATCH, SIZE, SIZE), dtype=np.uint8)
    images = Images([noise], np.ones(1, np.int64), np.zeros(1))
    trainer = Trainer(network, PlainAdam(1, BATCH, 1e-4), None, torch.device("cpu"), print)
    trainer.run(
        1,
        lambda rng: (images.inputs(np.arange(BATCH), rng), images.labels),
        lambda lengths, labels: spread_loss(lengths, labels, 0.9),
        parts=BATCH // images.most_at_once,
    )


def compare() -> None:
    layer = ConvolutionalCapsules()
    poses = squash(torch.randn(1, SIZE // 32, SIZE // 32, 16, 32))
    for name, apply in (
        ("batched", lambda: layer(poses)),
        ("plain", lambda: plain_layer(layer, poses)),
    ):
        start = time.perf_counter()
        apply().sum().backward()
        print(f"{name:8} {time.perf_counter() - start:.2f} s, forward and backward")


if __name__ == "__main__":
    if sys.argv[1:] == ["step"]:
        one_step()
    else:
        print(machine())
        compare()
        print(f"One step of {BATCH} at {SIZE} px: {cost_of(sys.executable, __file__, 'step')}")

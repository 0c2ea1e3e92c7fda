"""A small multilayer perceptron, trained with Nadam and early stopping.

In NumPy, since the protocol trains thousands of these. scikit-learn's has no dropout, cannot stop
on whole patients, and takes 2 to 5 times as long (benchmarks/libraries.py).
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pneumoct.classify.cards import TunedDesign
from pneumoct.classify.outcome import NetworkOutcome
from pneumoct.volume.geometry import Array

MAXIMUM_EPOCHS = 150
PATIENCE_EPOCHS = 10
_BATCHES_PER_EPOCH = 6
_MOMENTUM, _VARIANCE_DECAY = 0.9, 0.999

Layers = list[tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Mlp:
    """Weights and biases with ReLU between them, and the loss on both sets after each epoch."""

    layers: Layers
    history: list[tuple[float, float]]

    def __call__(self, inputs: Array) -> Array:
        return _scores(self.layers, inputs)


def fit_mlp(
    inputs: Array,
    outcome: NetworkOutcome,
    targets: Array,
    held_out: Array,
    design: TunedDesign,
    rng: np.random.Generator,
) -> Mlp:
    """Train on the rows that are not `held_out`, and keep the epoch that is best on the rest."""
    sizes = (inputs.shape[1], *[design.units] * design.layers, outcome.width)
    # One flat vector for all weights makes the optimiser's step a few array operations.
    weights, gradient, mean, variance = np.zeros(
        (4, sum((a + 1) * b for a, b in pairwise(sizes))), np.float32
    )
    layers, slopes = _as_layers(weights, sizes), _as_layers(gradient, sizes)
    for matrix, _ in layers:
        matrix[...] = rng.uniform(-1, 1, matrix.shape) * np.sqrt(6 / sum(matrix.shape))
    layers[-1][1][...] = outcome.neutral_scores(targets)
    inputs, targets = inputs.astype(np.float32), targets.astype(np.float32)
    train = np.flatnonzero(~held_out)
    held_out = held_out if held_out.any() else ~held_out
    history: list[tuple[float, float]] = []
    best, best_loss, best_epoch, step = weights.copy(), np.inf, 0, 0
    while len(history) < min(MAXIMUM_EPOCHS, best_epoch + PATIENCE_EPOCHS):
        for batch in np.array_split(rng.permutation(train), min(_BATCHES_PER_EPOCH, len(train))):
            _backpropagate(layers, slopes, inputs[batch], outcome, targets[batch], design, rng)
            step += 1
            nadam_step(weights, gradient, mean, variance, step, design.learning_rate)
        losses = outcome.loss(_scores(layers, inputs), targets)
        history.append((float(losses[train].mean()), float(losses[held_out].mean())))
        if history[-1][1] < best_loss - 1e-4:
            best, best_loss, best_epoch = weights.copy(), history[-1][1], len(history)
    return Mlp(_as_layers(best, sizes), history)


def nadam_step(
    weights: Array, gradient: Array, mean: Array, variance: Array, step: int, rate: float
) -> None:
    """Adam with Nesterov momentum (Dozat 2016), in place."""
    mean += (1 - _MOMENTUM) * (gradient - mean)
    variance += (1 - _VARIANCE_DECAY) * (gradient * gradient - variance)
    ahead = mean * (_MOMENTUM / (1 - _MOMENTUM ** (step + 1))) + gradient * (
        (1 - _MOMENTUM) / (1 - _MOMENTUM**step)
    )
    weights -= rate * ahead / (np.sqrt(variance / (1 - _VARIANCE_DECAY**step)) + 1e-8)


def _as_layers(flat: Array, sizes: tuple[int, ...]) -> Layers:
    blocks = np.split(flat, np.cumsum([(a + 1) * b for a, b in pairwise(sizes)])[:-1])
    return [
        (block[:-b].reshape(a, b), block[-b:])
        for block, (a, b) in zip(blocks, pairwise(sizes), strict=True)
    ]


def _scores(layers: Layers, inputs: Array) -> Array:
    for matrix, bias in layers[:-1]:
        inputs = np.maximum(inputs @ matrix + bias, 0)
    return inputs @ layers[-1][0] + layers[-1][1]


def _backpropagate(
    layers: Layers,
    slopes: Layers,
    inputs: Array,
    outcome: NetworkOutcome,
    targets: Array,
    design: TunedDesign,
    rng: np.random.Generator,
) -> None:
    """Fill `slopes` with the gradient of the mean loss and the L2 penalty."""
    activations, gain = [inputs], 1 / (1 - design.dropout)
    for matrix, bias in layers[:-1]:
        hidden = np.maximum(activations[-1] @ matrix + bias, 0)
        activations.append(hidden * (rng.random(hidden.shape, np.float32) >= design.dropout) * gain)
    scores = activations[-1] @ layers[-1][0] + layers[-1][1]
    error = (outcome.expected(scores) - targets) / len(inputs)
    for (matrix, _), (matrix_slope, bias_slope), below in reversed(
        list(zip(layers, slopes, activations, strict=True))
    ):
        matrix_slope[...] = below.T @ error + design.l2 * matrix
        bias_slope[...] = error.sum(axis=0)
        if below is not inputs:
            error = (error @ matrix.T) * (below > 0) * gain

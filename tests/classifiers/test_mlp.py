import numpy as np
import pytest

from pneumoct.classify.cards import TunedDesign
from pneumoct.classify.outcome import TwoClasses
from pneumoct.studies.learners import mlp

TWO = TwoClasses(negative="no", positive="yes")
DESIGN = TunedDesign(layers=2, units=16, dropout=0.0, learning_rate=0.02, l2=1e-4)


def test_gradient_and_nadam_equal_pytorchs():
    torch = pytest.importorskip("torch")
    rng, sizes = np.random.default_rng(0), (5, 7, 7, 1)
    weights, (gradient, mean, variance) = rng.normal(0, 0.5, 106), np.zeros((3, 106))
    inputs, targets = rng.normal(size=(20, 5)), rng.integers(2, size=20).astype(float)
    layers = mlp._as_layers(weights, sizes)
    theirs = [[torch.tensor(part, requires_grad=True) for part in layer] for layer in layers]
    mlp._backpropagate(
        layers, mlp._as_layers(gradient, sizes), inputs, TWO, targets[:, None], DESIGN, rng
    )
    flowing = torch.tensor(inputs)
    for depth, (matrix, bias) in enumerate(theirs):
        flowing = (flowing.relu() if depth else flowing) @ matrix + bias
    loss = torch.nn.functional.binary_cross_entropy_with_logits(
        flowing[:, 0], torch.tensor(targets)
    )
    (loss + DESIGN.l2 / 2 * sum(matrix.square().sum() for matrix, _ in theirs)).backward()
    np.testing.assert_allclose(
        gradient, np.concatenate([p.grad.ravel() for layer in theirs for p in layer]), atol=1e-12
    )

    # An endless decay holds PyTorch's momentum at its final value, as ours is throughout.
    parameter = torch.tensor(weights, requires_grad=True)
    optimizer = torch.optim.NAdam([parameter], lr=0.01, momentum_decay=1e9)
    for step in range(1, 6):
        parameter.grad = torch.tensor(gradient := rng.normal(size=106))
        optimizer.step()
        mlp.nadam_step(weights, gradient, mean, variance, step, 0.01)
    np.testing.assert_allclose(weights, parameter.detach(), atol=1e-6)


def test_it_learns_what_no_line_can_and_stops_early():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(900, 2))
    labels = (inputs.prod(axis=1) > 0) ^ (rng.random(900) < 0.05)
    network = mlp.fit_mlp(
        inputs[:600], TWO, TWO.encoded(labels[:600]), np.arange(600) < 120, DESIGN, rng
    )
    assert np.mean((network(inputs[600:])[:, 0] > 0) == labels[600:]) > 0.88
    assert len(network.history) < mlp.MAXIMUM_EPOCHS

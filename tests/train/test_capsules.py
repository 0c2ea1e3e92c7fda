import numpy as np
import pytest

torch = pytest.importorskip("torch")

from plain_routing import plain_layer  # noqa: E402

from pneumoct.classify.outcome import SeveralClasses  # noqa: E402
from pneumoct.train.engine import epochs  # noqa: E402
from pneumoct.train.engine.backbones import Source  # noqa: E402
from pneumoct.train.engine.loop import PlainAdam, Trainer  # noqa: E402
from pneumoct.train.images import capsules, mip_capsule  # noqa: E402
from pneumoct.train.images.capsules import CapsuleNetwork, Head  # noqa: E402
from pneumoct.train.images.examples import FeatureMaps  # noqa: E402


@pytest.mark.parametrize(
    ("backbone", "count"),
    [("densenet121", 8_038_272), ("resnet50", 9_627_712), ("inception_v3", 9_919_200)],
)
def test_parameter_counts_are_the_papers(backbone, count):
    network = CapsuleNetwork(
        backbone, Source(pretrained=False), size=160, grid=7, classes=2, capsules=True
    )
    assert sum(parameter.numel() for parameter in network.parameters()) == count


def test_batched_routing_equals_a_plain_loop():
    torch.manual_seed(0)
    layer = capsules.ConvolutionalCapsules().double()
    poses = capsules.squash(torch.randn(3, 3, 4, 16, 32).double()).requires_grad_()
    direction, found = torch.randn(3, 1, 2, 16, 32), []
    for outputs in (plain_layer(layer, poses), layer(poses), layer.explained(poses)[0]):
        gradients = torch.autograd.grad((outputs * direction).sum(), (poses, layer.matrices))
        found.append((outputs, *gradients))
    for plain, in_parts, whole in zip(*found, strict=True):
        torch.testing.assert_close(in_parts, plain)
        torch.testing.assert_close(whole, plain)


def test_votes_that_agree_win_the_coupling():
    torch.manual_seed(0)
    votes = torch.randn(12, 1, 16, 2) / 4
    votes[..., 1] = votes[0, ..., 1]
    assert (capsules.route(votes).couplings[..., 1] > 0.6).all()


@torch.no_grad()
def test_evidence_adds_up_to_each_length_and_lies_where_the_input_is():
    torch.manual_seed(0)
    head, features = capsules.CapsuleHead(8, 3).eval(), torch.randn(2, 8, 6, 6) * 5
    lengths, evidence = head.explained(features)
    torch.testing.assert_close(lengths, head(features))
    torch.testing.assert_close(evidence.sum((2, 3)), lengths, atol=1e-4, rtol=0)
    for layer in head.primary[::3]:
        layer.bias.zero_()
    features[:, :, :2] = 0
    evidence = head.explained(features)[1].abs()
    assert evidence[:, :, :2].max() < 1e-6 < evidence[:, :, 2:].mean()


@torch.no_grad()
def test_untrained_head_is_neither_dead_nor_saturated():
    torch.manual_seed(0)
    lengths = capsules.CapsuleHead(8)(torch.randn(4, 8, 7, 7))
    assert 0.05 < lengths.mean() < 0.6


def test_large_map_is_averaged_down_to_the_grid():
    features = torch.rand(2, 3, 12, 12)
    expected = torch.nn.functional.adaptive_avg_pool2d(features, 7)
    torch.testing.assert_close(Head(None, 3, 12, 7).eval().prepared(features), expected)
    torch.testing.assert_close(Head(None, 3, 12, 32).eval().prepared(features), features)


@pytest.mark.parametrize("classes", [2, 3])
def test_head_learns_to_tell_unseen_feature_maps_apart(classes):
    torch.manual_seed(0)
    head, labels = capsules.CapsuleHead(8, classes), np.arange(6) % classes
    patterns = np.float32([[1, -1] * 4, [-1, 1] * 4, [1, 1, -1, -1] * 2])[labels, :, None, None]
    trainer = Trainer(head, PlainAdam(20, 6, 5e-4), None, torch.device("cpu"), lambda *_: None)

    def batch(rng):
        return rng.standard_normal((6, 8, 5, 5), "f4") + patterns, labels

    trainer.run(20, batch, lambda lengths, labels: capsules.spread_loss(lengths, labels, 0.5))
    features, _ = batch(np.random.default_rng(99))
    np.testing.assert_array_equal(trainer.predict(features).argmax(axis=1), labels)


def test_spread_loss_stops_at_its_growing_margin():
    lengths, labels = torch.tensor([[0.1, 0.6], [0.1, 0.6]]), torch.tensor([1, 0])
    assert capsules.spread_loss(lengths, labels, 0.2) == pytest.approx(0.7**2 / 2)
    of_three = capsules.spread_loss(torch.tensor([[0.1, 0.6, 0.5]]), torch.tensor([2]), 0.5)
    assert of_three == pytest.approx(0.1**2 + 0.6**2)
    margins = [capsules.spread_margin(done, 25) for done in (0, 1, 7, 24)]
    assert margins == pytest.approx([0.2, 0.3, 0.9, 0.9])
    assert capsules.spread_margin(2, 2) == pytest.approx(0.9)


@pytest.mark.parametrize(("patients", "kept", "run"), [(49, 9, 9), (50, 1, 6)])
def test_only_enough_validation_patients_stop_the_training(patients, kept, run, tmp_path):
    labels = np.arange(8) % 2
    maps = np.eye(2)[labels][None]
    # The validation labels are the reverse, so each epoch looks worse than the one before.
    training, validation = FeatureMaps(maps, labels, 8), FeatureMaps(maps, 1 - labels, patients)
    network = torch.nn.Linear(2, 2)
    trainer = Trainer(network, PlainAdam(9, 8, 0.1), None, torch.device("cpu"), lambda *_: None)
    fitted = epochs.fit_epochs(trainer, training, validation, epochs.cross_entropy, 9, tmp_path)
    assert (fitted.kept_epoch, len(fitted.curve)) == (kept, run)
    np.testing.assert_allclose(trainer.predict(np.float32(maps[0])), fitted.outputs)


def test_batch_in_parts_gives_the_same_gradient(monkeypatch):
    monkeypatch.setattr("pneumoct.train.engine.loop._has_bfloat16", lambda _: False)
    batch, gradients = np.random.default_rng(0).random((2, 5, 3), np.float32), []
    for parts in (1, 2):
        torch.manual_seed(0)
        network = torch.nn.Linear(3, 3)
        trainer = Trainer(network, PlainAdam(1, 5, 0.1), None, torch.device("cpu"), print)
        trainer.run(1, lambda _: tuple(batch), torch.nn.functional.mse_loss, parts=parts)
        gradients.append(network.weight.grad)
    torch.testing.assert_close(*gradients)


def test_the_longest_of_several_capsules_is_the_answer_whoever_validated():
    outcome, labels = SeveralClasses(class_names=("a", "b", "c")), np.array([0, 1, 2, 2, 2, 2, 2])
    scores = np.random.default_rng(0).normal(0, 0.1, (7, 1, 3))
    calls = mip_capsule._calibrated(outcome, scores, labels).votes(outcome, scores).majority
    assert calls.tolist() == scores[:, 0].argmax(axis=1).tolist()

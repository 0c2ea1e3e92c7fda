"""From training rows to a calibrated model: scaling, LASSO, tuning, and the networks or a line.

`learn` is given its training rows and nothing else, so no choice can see a test row.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import optuna
from onnx import TensorProto, helper, numpy_helper
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from pneumoct.classify.cards import TunedDesign
from pneumoct.classify.distribution import Scaling
from pneumoct.classify.outcome import Linear, LinearCalibration, NetworkOutcome, Outcome
from pneumoct.classify.survival import Survival
from pneumoct.errors import ModelError
from pneumoct.models.runtime import Network
from pneumoct.studies.cohorts.splits import Split, patient_folds, patient_share
from pneumoct.studies.learners.mlp import Mlp, fit_mlp
from pneumoct.studies.learners.settings import EARLY_STOPPING_SHARE, INNER_FOLDS, NETWORKS
from pneumoct.volume.geometry import Array

# As shares of the penalty at which LASSO selects nothing.
_PENALTIES = np.geomspace(0.9, 0.02, 16)


@dataclass(frozen=True, eq=False)
class Lasso:
    """Fitted on the `train` rows, at every penalty. `scaled` holds all rows, scaled by those.

    The `kept` inputs are first taken out of the targets and of the other inputs, so that a feature
    is chosen for what it adds to them.
    """

    train: Array
    test: Array
    scaled: Array
    kept: Array
    # By input and penalty: the size of the coefficients.
    sizes: Array
    # By penalty: the squared error on the `test` rows.
    errors: Array

    @classmethod
    def fit(cls, values: Array, targets: Array, kept: Array, split: Split) -> Lasso:
        train, test = split
        scaled = Scaling.fit(values[train])(values)
        inputs, rest = (_unexplained(part, scaled[:, kept], train) for part in (scaled, targets))
        inputs[:, kept] = 0
        spread = inputs[train].std(axis=0)
        inputs /= np.where(spread > 1e-9, spread, 1)
        path = _path(inputs[train], rest[train])
        missed = np.tensordot(inputs[test], path, (1, 1)) - rest[test, :, None]
        return cls(
            train, test, scaled, kept, np.abs(path).sum(axis=0), (missed**2).sum(axis=(0, 1))
        )

    def chosen(self, penalty: int) -> Array:
        """The positions of the kept inputs and the selected ones. There is always at least one."""
        chosen = self.kept | (self.sizes[:, penalty] > 0)
        return np.flatnonzero(chosen) if chosen.any() else self.sizes.sum(axis=1).argmax()[None]


def inner_lassos(
    values: Array,
    kept: Array,
    outcome: Outcome,
    labels: Array,
    patients: Array,
    rng: np.random.Generator,
) -> tuple[list[Lasso], Lasso, int]:
    """A LASSO for each inner fold, one of all rows, and the penalty that did best in those."""
    targets, all_rows = outcome.encoded(labels), (np.arange(len(values)), np.arange(0))
    splits = [*patient_folds(outcome.strata(labels), patients, INNER_FOLDS, rng), all_rows]
    *inner, whole = (Lasso.fit(values, targets, kept, split) for split in splits)
    return inner, whole, int(np.sum([fold.errors for fold in inner], axis=0).argmin())


def _unexplained(columns: Array, by: Array, train: Array) -> Array:
    """What is left of `columns` after their mean and a ridge regression on `by`."""
    columns, by = columns - columns[train].mean(axis=0), by - by[train].mean(axis=0)
    gram = by[train].T @ by[train] + np.eye(by.shape[1])
    return columns - by @ np.linalg.solve(gram, by[train].T @ columns[train])


def _path(inputs: Array, targets: Array) -> Array:
    """The coefficients by target, input and penalty. Several targets select the same inputs."""
    largest = max(np.linalg.norm(targets.T @ inputs, axis=0).max() / len(targets), 1e-9)
    plain = targets[:, 0] if targets.shape[1] == 1 else targets
    # Radiomics features are nearly collinear; the last digits of the weakest penalties do not
    # matter.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        _, path, _ = lasso_path(
            inputs, plain, alphas=largest * _PENALTIES, tol=1e-3, max_iter=300, precompute=False
        )
    return path.reshape(targets.shape[1], inputs.shape[1], len(_PENALTIES))


_RANDOM_TRIALS = 8
# A Cox model's ridge penalty is tuned between these.
_RIDGE_RANGE = (1, 100)
_OPSET, _IR_VERSION = 17, 8
_MAXIMUM_RELATIVE_ERROR = 1e-4


@dataclass(frozen=True, eq=False)
class Learned:
    """The networks, and a `linear` model of the same inputs. Each has its calibration.

    Where the linear model did better, it stands in `networks` too, as one without hidden layers.
    A Cox model is always so, and has a tuned ridge `penalty` in place of a `design`.
    """

    outcome: Outcome
    scaling: Scaling
    selected: Array
    design: TunedDesign | None
    networks: list[Mlp]
    network_line: LinearCalibration
    linear: Linear
    linear_line: LinearCalibration
    threshold: float | None
    penalty: float | None

    @property
    def is_linear(self) -> bool:
        return len(self.networks[0].layers) == 1

    def inputs(self, values: Array) -> Array:
        return self.scaling(values)[:, self.selected]

    def scores(self, values: Array) -> Array:
        inputs = self.inputs(values)
        return self.network_line(np.mean([each(inputs) for each in self.networks], axis=0))

    def linear_scores(self, values: Array) -> Array:
        return self.linear_line(self.linear(self.inputs(values)))


def learn(
    values: Array,
    kept: Array,
    outcome: Outcome,
    labels: Array,
    patients: Array,
    trials: int,
    rng: np.random.Generator,
    *,
    may_be_linear: bool,
) -> Learned:
    """`kept` marks the columns of `values` that are inputs whatever LASSO makes of them.

    With `may_be_linear`, the linear model replaces the networks if it does better in the inner
    folds, as it often does with few patients.
    """
    folds, whole, sparsity = inner_lassos(values, kept, outcome, labels, patients, rng)
    # The features of each inner fold are its own, or tuning and calibration would be flattered.
    inputs = [fold.scaled[:, fold.chosen(sparsity)] for fold in folds]
    selected = whole.chosen(sparsity)
    final = whole.scaled[:, selected]

    def held_out_lines(penalty: float) -> Array:
        scores = np.zeros((len(labels), outcome.width))
        for fold, chosen in zip(folds, inputs, strict=True):
            fitted = outcome.ridge(chosen[fold.train], labels[fold.train], penalty=penalty)
            scores[fold.test] = fitted(chosen[fold.test])
        return scores

    penalty = None
    if isinstance(outcome, Survival):
        tried = np.geomspace(*_RIDGE_RANGE, trials).tolist()
        penalty = max(tried, key=lambda each: outcome.log_likelihood(held_out_lines(each), labels))
    linear_scores = held_out_lines(penalty or 1)
    linear = outcome.ridge(final, labels, penalty=penalty or 1)
    linear_line = outcome.calibration(linear_scores, labels)
    learned = Learned(
        outcome.for_model(outcome.expected(linear_line(linear(final)))),
        Scaling.fit(values),
        selected,
        None,
        [Mlp([(linear.weights, linear.offsets)], [])],
        linear_line,
        linear,
        linear_line,
        outcome.threshold(labels),
        penalty,
    )
    if not isinstance(outcome, NetworkOutcome):
        return learned

    targets = outcome.encoded(labels)
    validations = [
        patient_share(labels[f.train], patients[f.train], EARLY_STOPPING_SHARE, rng) for f in folds
    ]

    def held_out_scores(design: TunedDesign) -> Array:
        scores = np.zeros(targets.shape)
        for fold, chosen, held in zip(folds, inputs, validations, strict=True):
            network = fit_mlp(chosen[fold.train], outcome, targets[fold.train], held, design, rng)
            scores[fold.test] = network(chosen[fold.test])
        return scores

    def held_out_loss(design: TunedDesign) -> float:
        return float(outcome.loss(held_out_scores(design), targets).mean())

    design, networks = _tuned(held_out_loss, trials, int(rng.integers(2**31))), []
    for _ in range(NETWORKS):
        held = patient_share(labels, patients, EARLY_STOPPING_SHARE, rng)
        networks.append(fit_mlp(final, outcome, targets, held, design, rng))
    network_scores = held_out_scores(design)
    line = outcome.calibration(network_scores, labels)
    # Calibrated scores of a number are in its own units.
    truth = targets if outcome.names else labels[:, None]
    network_loss = outcome.loss(line(network_scores), truth).mean()
    if may_be_linear and outcome.loss(linear_line(linear_scores), truth).mean() <= network_loss:
        return replace(learned, design=design)
    return replace(learned, design=design, networks=networks, network_line=line)


def _tuned(loss: Callable[[TunedDesign], float], trials: int, seed: int) -> TunedDesign:
    """Bayesian optimisation with a tree-structured Parzen estimator, as in the paper."""

    def objective(trial: optuna.Trial) -> float:
        design = TunedDesign(
            layers=trial.suggest_int("layers", 1, 2),
            units=trial.suggest_int("units", 4, 64, log=True),
            dropout=trial.suggest_float("dropout", 0, 0.5),
            learning_rate=trial.suggest_float("learning_rate", 2e-3, 3e-2, log=True),
            l2=trial.suggest_float("l2", 1e-4, 1e-1, log=True),
        )
        return loss(design)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    )
    study.optimize(objective, n_trials=trials)
    return TunedDesign(**study.best_params)


def export_learned(learned: Learned, samples: Array) -> bytes:
    """As ONNX: scaled features in, calibrated scores out."""
    constants: list[TensorProto] = []
    nodes, ends = [], []

    def linear(source: str, name: str, matrix: Array, bias: Array) -> str:
        parts = {f"{name}.weight": matrix, f"{name}.bias": bias}
        constants.extend(
            numpy_helper.from_array(v.astype(np.float32), key) for key, v in parts.items()
        )
        nodes.append(helper.make_node("Gemm", [source, *parts], [name]))
        return name

    for member, network in enumerate(learned.networks):
        flowing = "input"
        for depth, layer in enumerate(network.layers):
            if depth:
                nodes.append(helper.make_node("Relu", [flowing], [flowing := f"{flowing}.relu"]))
            flowing = linear(flowing, f"network{member}.layer{depth}", *layer)
        ends.append(flowing)
    nodes.append(helper.make_node("Mean", ends, ["mean"]))
    line, outputs = learned.network_line, learned.outcome.width
    linear("mean", "logits", line.slope * np.eye(outputs), np.array(line.offsets))
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["cases", width])]
        for name, width in (("input", len(learned.selected)), ("logits", outputs))
    ]
    graph = helper.make_graph(nodes, "classifier", ports[0], ports[1], constants)
    onnx = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
    ).SerializeToString()
    scores = learned.scores(samples)
    error = np.abs(Network(onnx)(learned.inputs(samples)) - scores).max()
    if not error <= _MAXIMUM_RELATIVE_ERROR * max(np.abs(scores).max(), 1):
        raise ModelError(f"The exported network differs from the trained one by {error:.2g}.")
    return onnx

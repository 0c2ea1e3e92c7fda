"""A learned feature model as ONNX: scaled features in, calibrated logits or the number out."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pneumoct.errors import ModelError
from pneumoct.models.runtime import Network
from pneumoct.studies.learners.feature_learner import Learned
from pneumoct.volume.geometry import Array

_OPSET, _IR_VERSION = 17, 8
_MAXIMUM_RELATIVE_ERROR = 1e-4


def export_learned(learned: Learned, samples: Array) -> bytes:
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

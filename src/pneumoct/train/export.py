"""Exporting a trained network to ONNX in half precision, checked against PyTorch."""

import copy
import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from scipy.special import expit
from torch import nn

from pneumoct.errors import ModelError
from pneumoct.segment.runtime import Network
from pneumoct.volume.geometry import Array

# Rounding the weights moves a probability by a few thousandths; a wrong export, by far more.
MAXIMUM_PROBABILITY_ERROR = 0.03
_OPSET = 17


def export_onnx(
    network: nn.Module, samples: list[Array], free_axes: tuple[int, ...]
) -> tuple[bytes, float]:
    """The network's bytes, and its largest difference in probability from PyTorch on `samples`."""
    network = copy.deepcopy(network).cpu().eval()
    axes = {axis: f"axis_{axis}" for axis in free_axes}
    file = io.BytesIO()
    # The tracing exporter is deprecated, but needs no further package and stores no source paths.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            network,
            (torch.from_numpy(samples[0]),),
            file,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=["logits"],
            dynamic_axes={"input": axes, "logits": axes},
            opset_version=_OPSET,
            dynamo=False,
        )
    exported = _with_half_weights(onnx.load_from_string(file.getvalue())).SerializeToString()
    run = Network(exported)
    with torch.no_grad():
        error = max(
            float(np.abs(expit(run(x)) - network(torch.from_numpy(x)).sigmoid().numpy()).max())
            for x in samples
        )
    if not error <= MAXIMUM_PROBABILITY_ERROR:
        raise ModelError(
            f"The exported network differs from PyTorch's by {error:.3f} in probability."
        )
    return exported, error


def _with_half_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Weights are stored as float16 and widened on loading, so every processor computes alike."""
    casts = []
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            name, weights = tensor.name, numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), f"{name}.half"))
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    nodes = [*casts, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model

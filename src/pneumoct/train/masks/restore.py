"""Loading an exported network back into PyTorch, so that training can go on from it.

Converters such as onnx2torch rebuild the exported graph, whose batch norms are folded into its
convolutions; training needs them parted again, so the weights are put into our own network.
"""

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.errors import ModelError
from pneumoct.train.engine.export import HALF
from pneumoct.volume.geometry import Array

# Before a batch norm a filter's length is free, and sets how fast Adam turns it.
_FILTER_RMS = 0.08
_ABSENT_LOGIT = -4.0
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)
_MISMATCH = "The model to start from is not a network of the default architecture."


def restore(network: nn.Module, exported: bytes, sample: Array) -> None:
    """Make `network` compute what `exported` does.

    Each batch norm is parted from its convolution with the statistics of `sample`.
    """
    stored = _convolutions(exported)
    folded: list[tuple[Tensor, Tensor]] = []

    def load(convolution: nn.Conv2d | nn.Conv3d, _: object) -> None:
        if not stored:
            raise ModelError(_MISMATCH)
        weight, bias = _widened(*stored.pop(0), convolution.weight.shape)
        scale = torch.ones_like(bias)
        if convolution.bias is None:
            scale = weight.flatten(1).square().mean(1).sqrt().clamp(min=1e-8) / _FILTER_RMS
            folded.append((scale, bias))
        else:
            convolution.bias.copy_(bias)
        convolution.weight.copy_((weight.flatten(1) / scale[:, None]).view_as(weight))

    def unfold(norm: nn.BatchNorm2d | nn.BatchNorm3d, inputs: tuple[Tensor]) -> None:
        scale, bias = folded.pop()
        variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
        norm.get_buffer("running_mean").copy_(mean)
        norm.get_buffer("running_var").copy_(variance)
        norm.weight.copy_(scale * (variance + norm.eps).sqrt())
        norm.bias.copy_(scale * mean + bias)

    hooks = [
        module.register_forward_pre_hook(load if isinstance(module, _CONVOLUTIONS) else unfold)
        for module in network.modules()
        if isinstance(module, (*_CONVOLUTIONS, nn.BatchNorm2d, nn.BatchNorm3d))
    ]
    with torch.no_grad():
        network.eval()(torch.from_numpy(sample))
    for hook in hooks:
        hook.remove()
    if stored:
        raise ModelError(_MISMATCH)


def _widened(weight: Tensor, bias: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """A stored network may know no cavities and no pleura. It ignores the one and finds neither."""
    outputs, inputs = shape[0] - len(weight), shape[1] - weight.shape[1]
    if weight.shape[2:] != shape[2:] or min(outputs, inputs) < 0:
        raise ModelError(_MISMATCH)
    wider = functional.pad(weight, (0, 0) * (weight.ndim - 2) + (0, inputs, 0, outputs))
    return wider, functional.pad(bias, (0, outputs), value=_ABSENT_LOGIT)


def _convolutions(exported: bytes) -> list[tuple[Tensor, Tensor]]:
    """Each convolution's weight and bias, in the order in which they are applied."""
    graph = onnx.load_from_string(exported).graph
    tensors = {
        tensor.name.removesuffix(HALF): numpy_helper.to_array(tensor).astype(np.float32)
        for tensor in graph.initializer
    }
    try:
        return [
            (torch.from_numpy(tensors[node.input[1]]), torch.from_numpy(tensors[node.input[2]]))
            for node in graph.node
            if node.op_type == "Conv"
        ]
    except (KeyError, IndexError) as error:
        raise ModelError(_MISMATCH) from error

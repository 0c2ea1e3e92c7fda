"""A slice network in 8-bit integers, which processors run about three times as fast."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from pneumoct.measure.overlap import dice
from pneumoct.models.runtime import Network
from pneumoct.train.engine.export import HALF
from pneumoct.volume.geometry import Array

# The Dice between the two forms of a network, for lungs and for lesions.
LEAST_AGREEMENT = (0.995, 0.96)
_FEWEST_LESION_PIXELS = 500
_CROPS_AT_ONCE = 4


class _Crops:
    def __init__(self, crops: Array) -> None:
        self._batches = iter(np.array_split(crops, -(-len(crops) // _CROPS_AT_ONCE)))

    def get_next(self) -> dict[str, Array] | None:
        batch = next(self._batches, None)
        return None if batch is None else {"input": np.ascontiguousarray(batch)}


def quantised(exported: bytes, crops: Array) -> bytes | None:
    """Half of `crops` set the ranges. None if the masks of the other half would change."""
    original = Network(exported)
    from onnxruntime.quantization import QuantType, quantize_static

    model = _with_full_weights(onnx.load_from_string(exported))
    head = [node.name for node in model.graph.node if node.op_type == "Conv"][-1]
    with tempfile.TemporaryDirectory() as folder:
        # It advises a preparation step that changes nothing in this network.
        logging.disable(logging.WARNING)
        try:
            quantize_static(
                model,
                file := Path(folder, "quantised.onnx"),
                _Crops(crops[::2]),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize"],
                nodes_to_exclude=[head],
                per_channel=True,
                # Weights of 7 bits cannot overflow the 16-bit sums of processors without VNNI.
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        small = file.read_bytes()
    before, after = (network(crops[1::2]) > 0 for network in (original, Network(small)))
    agreed = (dice(before[:, n], after[:, n]) >= least for n, least in enumerate(LEAST_AGREEMENT))
    return small if before[:, 1].sum() >= _FEWEST_LESION_PIXELS and all(agreed) else None


def _with_full_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    nodes = [node for node in model.graph.node if not any(n.endswith(HALF) for n in node.input)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for tensor in model.graph.initializer:
        if tensor.name.endswith(HALF):
            weights = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name.removesuffix(HALF)))
    return model

"""Writes the ONNX graph beside each starter's weights: python starter/graph.py"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import onnx

from lanseg.deploy import convert
from lanseg.models.starter import STARTERS, graph_of
from lanseg.predict import backends
from lanseg.system.files import write_whole


def write_graph(starter: Path) -> Path:
    """Write a graph for images of any size. Its weights refer to the checkpoint, so the package holds them once."""
    convert.require_converter()
    checkpoint = backends.read_trusted(starter, trust_code=False)
    network = backends.build_backend(checkpoint, "cpu")
    stride = network.network.stride
    if any(side % stride for side in checkpoint.metadata.geometry.size):
        raise ValueError(f"{starter} must have a size that divides by its network's stride of {stride}")
    with tempfile.TemporaryDirectory() as scratch:
        program = convert.save_program(network, Path(scratch, "paddle"), any_size=True)
        model = onnx.load(
            convert.to_onnx(program, Path(scratch, "model.onnx"), {backends.ONNX_STRIDE_KEY: str(stride)})
        )

    # A safetensors file is the length of its JSON header in 8 bytes, that header, and the tensors.
    content = starter.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    # The converter knows a tensor by the name that Paddle generated for it.
    names = {tensor.name: name for name, tensor in network.network.state_dict().items()}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in names:
            node.CopyFrom(onnx.helper.make_node("Identity", [names.pop(node.output[0])], node.output))
    if names:
        raise ValueError(f"{starter} must hold only what inference uses, and not {', '.join(names.values())}")
    for name, tensor in checkpoint.weights.items():
        first, end = header[name]["data_offsets"]
        reference = onnx.numpy_helper.from_array(tensor, name)
        onnx.external_data_helper.set_external_data(reference, starter.name, start + first, end - first)
        reference.ClearField("raw_data")
        model.graph.initializer.append(reference)
    write_whole(graph_of(starter), model.SerializeToString())
    return graph_of(starter)


if __name__ == "__main__":
    for each in STARTERS.values():
        print(f"Wrote {write_graph(each)}")

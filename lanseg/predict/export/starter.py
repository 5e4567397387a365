"""The starters' ONNX graphs: writes those that ship, and makes a whole export of one with no Paddle.

python -m lanseg.predict.export.starter
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from lanseg.checkpoint import Checkpoint
from lanseg.models.starter import STARTERS, graph_of
from lanseg.predict import backends
from lanseg.predict.export import convert
from lanseg.system.files import write_whole


def write_graph(starter: Path) -> Path:
    """For images of any size. Its weights are references into the checkpoint, so the package holds them once."""
    convert.require_converter()
    import onnx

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


def to_onnx(starter: Path, checkpoint: Checkpoint, file: Path) -> Path:
    """Like any other export: one file, with the weights and the metadata in it, for the network's own size."""
    import onnx

    model = onnx.load(graph_of(starter), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(checkpoint.weights[tensor.name], tensor.name))
    width, height = checkpoint.metadata.geometry.size
    shapes = (height, width, 3), (len(checkpoint.metadata.classes), height, width)
    for value, shape in zip((*model.graph.input, *model.graph.output), shapes, strict=True):
        for dimension, side in zip(value.type.tensor_type.shape.dim[1:], shape, strict=True):
            dimension.dim_value = side
    onnx.helper.set_model_props(model, {backends.ONNX_METADATA_KEY: checkpoint.metadata.model_dump_json()})
    onnx.save(model, file)
    return file


if __name__ == "__main__":
    for each in STARTERS.values():
        print(f"Wrote {write_graph(each)}")

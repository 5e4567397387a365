"""Building the programs that a GPU would run, with Paddle 2.6's GPU wheel and no GPU."""

import contextlib
import functools
import math

from lanseg.system.runtime import import_paddle

paddle = import_paddle()
core = paddle.base.core
# The executor runs these itself.
_NO_KERNEL = {"feed", "fetch", "data", "shadow_output"}


@contextlib.contextmanager
def as_on_a_gpu():
    """Inside `auto_cast`, which sets its lists and then turns itself off for want of a GPU."""
    tracer = paddle.base.framework._dygraph_tracer()
    tracer._amp_level, tracer._amp_dtype = core.AmpLevel.O1, "float16"
    yield


def training_block(compiled, *inputs):
    """Both passes of a `to_static` function, with the casts that mixed precision adds if it is on."""
    _, program = compiled.get_concrete_program(*inputs, is_train=True)
    return program.train_program.global_block()


def type_name(dtype):
    return str(dtype).removeprefix("paddle.")


def variables(block, names):
    return [block.var(name) for name in names if block.has_var(name)]


def kernel_type(block, op):
    """Paddle picks a kernel by the type of the operation's data, or by its `dtype` if it has no input."""
    for slot in ("X", "Input", "x", "Out@GRAD", "Y@GRAD", "Output@GRAD", "Start", "Out"):
        if slot in op.input_names and (found := variables(block, op.input(slot))):
            return type_name(found[0].dtype)
    return type_name(variables(block, op.input_arg_names or op.output_arg_names)[0].dtype)


@functools.cache
def gpu_kernels():
    """(kernel, type) for each kernel that is compiled for CUDA or cuDNN."""
    keys = core._get_registered_phi_kernels("all")
    return {(name, key[:-1].split(", ")[-1]) for name in keys for key in keys[name] if key.startswith("(GPU")}


def kernels_used(block):
    return {
        (core._get_phi_kernel_name(op.type), kernel_type(block, op)) for op in block.ops if op.type not in _NO_KERNEL
    }


def saved_bytes(block):
    """The size of the maps that the forward pass makes and the backward pass reads."""
    backward = [op for op in block.ops if op.type.endswith("_grad")]
    names = {name for op in backward for name in op.input_arg_names if "@GRAD" not in name}
    maps = [each for each in variables(block, names) if len(each.shape) == 4 and not each.persistable]
    return sum(math.prod(each.shape) * core.size_of_dtype(each.dtype) for each in maps)

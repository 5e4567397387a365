"""What the GPU wheel shows with no GPU: each operation has a GPU kernel in the type that it will get."""

import subprocess
import sys

import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import IMAGENET
from lanseg.config.schema import LOSSES, AugmentConfig, LossTerm, ModelConfig
from lanseg.data.loader.batches import Stream
from lanseg.data.loader.compact import CompactBatch, encode_runs
from lanseg.doctor import probes
from lanseg.geometry import Geometry
from lanseg.models import build_model, on_device
from lanseg.models.catalog import NETWORKS
from lanseg.models.losses import Loss
from lanseg.models.on_device import augment, normalise
from lanseg.system import hardware
from lanseg.training.engine.feed import blank_batch, upload
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import autocast, make_variant
from lanseg.training.monitor import Monitor
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.program import ProgramPlan, saved_bytes_per_pixel
from tests.models import samples
from tests.models.test_scoring import GEOMETRIES
from tests.system.machines import plug_in
from tests.training.engine import static_programs as static
from tests.training.engine.static_programs import paddle

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning:paddle"),
    pytest.mark.skipif(
        not (paddle.is_compiled_with_cuda() and paddle.__version__.startswith("2.6")),
        reason="needs the GPU build of Paddle 2.6.2: make test-oldest",
    ),
]
CONVOLUTIONS = {"conv2d", "conv2d_transpose"}
NORMS = {"batch_norm", "sync_batch_norm", "group_norm"}


@pytest.fixture(autouse=True)
def strict_zip(monkeypatch):
    """The losses and the pipeline run eagerly in training, so they may use what Paddle 2.6 cannot trace."""
    from paddle.jit.dy2static import convert_call_func

    monkeypatch.setattr(convert_call_func, "convert_zip", zip)


def network_block(name, norm="batch", *, encoder=None, sync_norm="off", channels_last=True, size=(1536, 512)):
    plan = ProgramPlan(compile=True, precision="float16", channels_last=channels_last, sync_norm=sync_norm)
    compiled = make_variant(build_model(name, 9, encoder=encoder, norm=norm), plan)
    images = paddle.static.InputSpec([16, 3, size[1], size[0]], "float32", stop_gradient=True)
    with autocast("float16"), static.as_on_a_gpu():
        return static.training_block(compiled.forward, images)


def assert_runs_in_half_precision(block):
    used = static.kernels_used(block)
    assert used <= static.gpu_kernels()
    heavy = {(name.removesuffix("_grad"), dtype) for name, dtype in used}
    assert {dtype for name, dtype in heavy if name in CONVOLUTIONS} == {"float16"}
    assert ("depthwise_conv2d", "float16") not in heavy
    assert {dtype for name, dtype in heavy if name in NORMS} == {"float16"}
    # Eager mode can run the same operations in bfloat16.
    assert {(name, "bfloat16") for name, dtype in used if dtype == "float16"} <= static.gpu_kernels()
    for op in block.ops:
        if op.type in ("batch_norm", "sync_batch_norm"):
            # A cast of these would be in a type that the kernel does not read, and would take the statistics' update.
            names = [*op.input("Scale"), *op.input("Bias"), *op.input("Mean"), *op.output("VarianceOut")]
            assert all(each.persistable and each.dtype == paddle.float32 for each in static.variables(block, names))


@pytest.mark.parametrize(("name", "encoder"), [*((name, None) for name in NETWORKS), ("lanelite", "deep")])
def test_every_network_as_gpus_run_it(name, encoder):
    block = network_block(name, encoder=encoder)
    assert_runs_in_half_precision(block)
    # The default batch rests on this figure.
    assert static.saved_bytes(block) / (16 * 1536 * 512) <= saved_bytes_per_pixel(ModelConfig(name=name))


@pytest.mark.parametrize(
    ("name", "norm", "sync_norm"),
    [("deeplabv3p", "batch", "native"), ("lanelite", "group", "off"), ("lanelite", "frozen", "off")],
)
def test_the_other_norms_the_other_layout_and_a_size_that_needs_padding(name, norm, sync_norm):
    block = network_block(name, norm=norm, sync_norm=sync_norm, channels_last=sync_norm == "off", size=(1000, 330))
    assert_runs_in_half_precision(block)
    assert (("sync_batch_norm_grad", "float16") in static.kernels_used(block)) == (sync_norm == "native")


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss(name):
    loss = Loss([LossTerm(name=name, class_weights="auto")], samples.CLASS_PIXELS)

    def program(logits, target, loss):
        return loss(logits, target, loss.counts(target), 1.0)

    shape = [4, samples.CLASSES, 512, 1536]
    logits = paddle.static.InputSpec(shape, "float16", stop_gradient=False)
    target = paddle.static.InputSpec(shape, "float32", stop_gradient=True)
    used = static.kernels_used(
        static.training_block(paddle.jit.to_static(program, full_graph=True), logits, target, loss)
    )
    assert used <= static.gpu_kernels()
    assert any(name.endswith("_grad") for name, _ in used)
    assert {name for name, dtype in used if dtype == "float16"} == {"cast"}


def test_the_device_pipeline_in_training(roads):
    def program(images, starts, steps, sampling, light, blurred, blur_weights, hue, tones):
        images, labels = augment(
            CompactBatch(images, starts, steps, sampling, light, blurred, blur_weights, hue, tones), 3
        )
        return normalise(images, IMAGENET), labels.astype("float32") / 255

    dataset, geometry = lanseg.open_dataset(roads), Geometry(size=(72, 40), frame=(100, 50))
    stream = Stream(dataset, dataset.train.__getitem__, geometry, AugmentConfig(blur=1), seed=0, cache=False)
    (batch,) = stream.compact_batches([range(4)])
    compiled = paddle.jit.to_static(program, full_graph=True)
    used = static.kernels_used(static.training_block(compiled, *map(paddle.to_tensor, batch)))
    assert used <= static.gpu_kernels()
    assert {("grid_sample", "float32"), ("scatter", "float32"), ("cast", "uint8")} <= used


@pytest.mark.parametrize("view", GEOMETRIES[1:3])
def test_the_device_pipeline_in_validation(view):
    def program(logits, sampling, starts, steps, view):
        scores = paddle.nn.functional.softmax(logits.astype("float32"), axis=1)
        return on_device.confusion_matrix(starts, steps, on_device.source_mask(scores, sampling, view, (100, 50)), 3)

    logits = np.zeros((1, 3, *view.size[::-1]), np.float16)
    arrays = logits, on_device.frame_sampling(view, (100, 50)), *encode_runs(np.eye(50, 100, dtype=np.uint8))
    compiled = paddle.jit.to_static(program, full_graph=True)
    used = static.kernels_used(static.training_block(compiled, *map(paddle.to_tensor, arrays), view))
    assert used <= static.gpu_kernels()
    assert ("scatter_nd_add", "int32") in used


def test_the_check_reads_kernels_by_name_and_type():
    def program(x):
        return paddle.nn.functional.grid_sample(x, x)

    block = static.training_block(paddle.jit.to_static(program, full_graph=True), paddle.ones([1, 2, 2, 2]))
    assert {("grid_sample", "float32"), ("grid_sample_grad", "float32")} <= static.kernels_used(block)
    assert ("grid_sample", "float16") not in static.gpu_kernels()


def test_paddle_loads_the_libraries_that_pip_brought():
    if not hardware.installed_versions(["nvidia-cudnn-cu11"]):
        pytest.skip("needs the `gpu` extra")
    assert hardware.cuda_library_versions() == {"cuDNN": 8906, "NCCL": 22105, "cuBLAS": 111103}


def test_train_refuses_a_gpu_without_kernels_before_it_reads_data(tmp_path, monkeypatch):
    if hardware.cuda_gpus():
        pytest.skip("Paddle sees a real GPU")
    plug_in(tmp_path, monkeypatch, "H100")
    command = [sys.executable, "-m", "lanseg", "train", "--data", tmp_path / "absent", "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "no kernels for the H100" in done.stderr
    assert "/cu126/" in done.stderr


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_the_rest_of_a_step(optimizer):
    """The update is eager, so its operations are counted as they run. Paddle tells float32 from the other types."""
    metadata, group = (
        probes._metadata("lanelite", "batch", {"optimizer.name": optimizer}),
        ProcessGroup(Devices(1), 0, Monitor()),
    )
    batch = blank_batch(metadata, (32, 32), 2)
    step = probes._train_step(metadata, group, batch)
    paddle.amp.debugging.enable_operator_stats_collection()
    try:
        step([upload(batch, metadata, group)], 1e-3, 0.0)
        calls = static.core.get_low_precision_op_list()
    finally:
        paddle.amp.debugging.disable_operator_stats_collection()
    aliases = {"transfer_dtype": "cast", "assign_out_": "assign"}
    counts = {static.core._get_phi_kernel_name(aliases.get(name, name)): calls[name] for name in calls}
    assert {"conv2d", "batch_norm", "sqrt"} <= counts.keys()
    in_float32 = {(name, "float32") for name, by_type in counts.items() if by_type[2]}
    assert in_float32 <= static.gpu_kernels()
    assert counts.keys() <= {name for name, _ in static.gpu_kernels()}

"""GPUs that are not there: an nvidia-smi that answers as the real one does."""

import os
import sys

GPUS = {
    "K80": (11441, "3.7"),
    "P100": (16280, "6.0"),
    "GTX 1080": (8192, "6.1"),
    "V100": (32768, "7.0"),
    "T4": (15360, "7.5"),
    "RTX 3090": (24576, "8.6"),
    "RTX 4090": (24564, "8.9"),
    "H100": (81559, "9.0"),
    "RTX 5090": (32607, "12.0"),
}
_PROGRAM = """#!{python} -IS
import sys
gpus, cuda, fault = {gpus!r}, {cuda!r}, {fault!r}
if fault:
    print(fault)
    sys.exit(18)
if not gpus:
    print("No devices were found")
    sys.exit(6)
if len(sys.argv) == 1:
    print("| NVIDIA-SMI 570.1    Driver Version: 570.1    CUDA Version: " + cuda + "    |")
    sys.exit()
fields = sys.argv[1].partition("=")[2].split(",")
if "compute_cap" in fields and float(cuda) < 11.5:
    print('Field "compute_cap" is not a valid field to query.')
    sys.exit(2)
for index, (name, memory, capability) in enumerate(gpus):
    row = {{"name": name, "memory.total": f"{{memory}} MiB", "driver_version": "570.1", "compute_cap": capability}}
    print(", ".join({{**row, "uuid": f"GPU-{{index}}abc"}}[field] for field in fields))
"""


def plug_in(folder, monkeypatch, *names, cuda="12.8", fault=None):
    program = folder / "nvidia-smi"
    gpus = [(name, *GPUS[name]) for name in names]
    program.write_text(_PROGRAM.format(python=sys.executable, gpus=gpus, cuda=cuda, fault=fault))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def record_paddle(site, name, version, cuda="False", architectures=None):
    """The records that pip leaves for a build of Paddle, with no code."""
    records = site / f"{name.replace('-', '_')}-{version}.dist-info"
    records.mkdir(parents=True)
    (records / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (records / "RECORD").write_text(f"{records.name}/METADATA,,\n{records.name}/RECORD,,\n")
    listed = f"compiled_cuda_archs     = {architectures}\n" if architectures else ""
    (site / "paddle" / "version").mkdir(parents=True, exist_ok=True)
    text = f"full_version     = '{version}'\ncuda_version     = '{cuda}'\n{listed}"
    (site / "paddle" / "version" / "__init__.py").write_text(text)
    return records

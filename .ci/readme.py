"""Runs the commands on the README's first screen with this Python, as a new user would in a fresh clone."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The README's placeholders, as real files.
INPUTS = """
import av, cv2, shutil
from pathlib import Path
from tests.training.runs import write_roads

images = write_roads(Path("PATH")) / "val" / "images"
shutil.copytree(images, "photos")
with av.open("clip.mp4", "w") as clip:
    stream = clip.add_stream("mpeg4", rate=25, width=100, height=50)
    for file in sorted(images.iterdir()):
        clip.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.imread(str(file)), format="bgr24")))
    clip.mux(stream.encode())
"""
# Only the lengths are cut short. The other environments run the other tests.
SHORT = "--steps 2 --size 64x32"
ENVIRONMENT = {"DEMO_FLAGS": SHORT, "PYTEST_ADDOPTS": "tests/formats tests/media/test_images.py -k 'not tensors'"}
RESULTS = ("results/overlays/clip.mp4", "runs/first/report.html", "runs/first/predictions/overlays")


def main() -> None:
    first_screen = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## ")[0]
    commands = "".join(re.findall(r"```sh\n(.*?)```", first_screen, re.DOTALL)).splitlines()
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, "lanseg")
        shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "runs", "results", "build", "*.egg-info"))
        subprocess.run([sys.executable, "-m", "venv", clone / ".venv"], check=True)
        environment = {**os.environ, **ENVIRONMENT, "PATH": f"{clone}/.venv/bin{os.pathsep}{os.environ['PATH']}"}
        environment |= {"LANSEG_CACHE": f"{folder}/cache", "PYTHONPATH": "", "PIP_QUIET": "1"}
        for line in commands:
            command = line.partition("#")[0].strip()
            if "tools/infer.py" in command and not (clone / "PATH").exists():
                subprocess.run(["python", "-c", INPUTS], cwd=clone, env=environment, check=True)
            if "tools/train.py" in command:
                command += f" {SHORT} --no-pretrained"  # The hub may be out of reach.
            print(f"$ {command}", flush=True)
            subprocess.run(command, shell=True, cwd=clone, env=environment, check=True)
        if missing := [name for name in RESULTS if not (clone / name).exists()]:
            sys.exit(f"The README's commands did not write {', '.join(missing)}.")


if __name__ == "__main__":
    main()

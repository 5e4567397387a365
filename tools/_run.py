"""What the scripts in this folder share: running a lanseg command from a clone, installed or not."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))


def run(command: str) -> NoReturn:
    """Run a lanseg command. If this Python has no Paddle, use the .venv that the installer or `make` created."""
    venv = ROOT / ".venv"
    python = venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if python.exists() and not venv.samefile(sys.prefix) and not importlib.util.find_spec("paddle"):
        if os.name == "nt":  # Its `execv` returns to the shell at once.
            sys.exit(subprocess.call([python, *sys.argv]))
        os.execv(python, [str(python), *sys.argv])

    from lanseg.cli import main

    sys.exit(main([command, *sys.argv[1:]]))

"""Run every test that needs a GPU, and write one report of the machine and the results."""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from lanseg.doctor import checks  # noqa: E402
from lanseg.system import hardware  # noqa: E402
from lanseg.system.errors import LansegError  # noqa: E402

# In a worker process, a crash inside CUDA fails one test and the others still run.
_PYTEST = ["-m", "pytest", "-m", "gpu", "-n", "1", "--max-worker-restart", "100", "-v", "-rA", "--durations", "20"]


def why_no_gpu() -> str | None:
    try:
        return None if hardware.cuda_gpus() else "Paddle sees no GPU"
    except LansegError as error:
        return str(error).partition("\n")[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "gpu-report.txt", help="default: %(default)s")
    out = parser.parse_args().out
    out.parent.mkdir(parents=True, exist_ok=True)
    # Line by line, so that a machine that hangs still leaves a report.
    with out.open("w", buffering=1, encoding="utf-8") as report:

        def note(line: object) -> None:
            print(line, flush=True)
            print(str(line).replace(str(Path.home()), "~"), file=report)

        for line in (*checks.describe(), *checks.check_installation()):
            note(line)
        if cause := why_no_gpu():
            note(f"No test was run: {cause}.")
            status = 2
        else:
            with subprocess.Popen(
                [sys.executable, *_PYTEST],
                cwd=ROOT,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as tests:
                for line in tests.stdout or ():
                    note(line.rstrip())
            status = tests.returncode
    print(f"The report is {out}. Please attach it to an issue, whether the tests passed or not.")
    return status


if __name__ == "__main__":
    sys.exit(main())

"""The start and the end of a rank's process."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import pickle
import pkgutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

from lanseg.system.errors import LansegError
from lanseg.system.runtime import import_paddle
from lanseg.training.launch.channel import Channel

_PR_SET_PDEATHSIG = 1


def main() -> NoReturn:
    channel = Channel()
    if sys.platform == "linux":
        # The kernel ends us with the supervisor, even inside a collective that never returns.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, all_threads=True)
    status = 0
    try:
        supervisor, devices, search_path, packed_task = pickle.load(sys.stdin.buffer)
        if sys.platform == "linux" and os.getppid() != supervisor:
            os._exit(1)
        import_paddle()
        # A user's network may be wherever the caller's own imports would find it.
        sys.path += [folder for folder in (str(Path.cwd()), *search_path) if folder and folder not in sys.path]
        faulthandler.enable()
        channel.listen()
        from lanseg.training.engine.process_group import ProcessGroup

        task = pickle.loads(packed_task)
        function = pkgutil.resolve_name(task.function)
        group = ProcessGroup(devices, int(os.environ["PADDLE_TRAINER_ID"]), channel)
        channel.send("result", value=function(group, task.argument))
        group.barrier("the end of the job")
    except LansegError as error:
        status = error.exit_status
        channel.send("error", expected=True, text=str(error), exit_status=status, time=time.time())
    except BaseException as error:
        status = 1
        traceback.print_exc()
        # Paddle puts its C++ stack first, and the cause, such as a missing library, at the start of the summary.
        cause = " ".join(str(error).rpartition("Error Message Summary:")[2].split()).lstrip("- ")
        summary = f"{type(error).__name__}: {cause if len(cause) < 1600 else f'{cause[:1000]} ... {cause[-500:]}'}"
        channel.send("error", expected=False, text=summary, time=time.time())
    # Paddle's exit handlers wait for peers that may be gone.
    sys.stderr.flush()
    os._exit(status)

"""Runs a real kernel on the GPUs, before a run counts on them. A framework can list a GPU that it has no kernels for.

The check runs in a child, since the coordinator never imports a framework, and a broken driver can crash or hang one.
"""

import os
import subprocess
import sys
from functools import cache

from feedcheck.base.processes import python_running
from feedcheck.devices.training import trainer_module

_TIMEOUT_S = 180
#: From PyTorch's support matrix: its CUDA 13 builds begin with Turing, and its CUDA 12.8 builds with Volta.
_TURING, _VOLTA = (7, 5), (7, 0)


@cache
def failure_of(framework: str, uuid: str) -> str | None:
    """What went wrong when the framework tried a small training step on this GPU, or None."""
    command = python_running(f"from {__name__} import main; main({framework!r})")
    own = {"CUDA_VISIBLE_DEVICES": uuid, "KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2"}
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", env=os.environ | own, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return f"no answer in {_TIMEOUT_S} s"
    return (
        (done.stdout.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}")
        if done.returncode
        else None
    )


def cure_for(framework: str, capability: tuple[int, int] | None, driver_cuda: int | None) -> str:
    """Names the build that fits the GPU and its driver."""
    if framework == "tensorflow":
        return "Install feedcheck[tensorflow-cuda] in an environment without PyTorch, whose NCCL it would replace"
    if capability and capability < _VOLTA:
        extra, build = "torch-pascal", "PyTorch 2.7, the last whose usual build has kernels for this GPU"
    elif capability and capability < _TURING:
        extra, build = "torch-cuda12", "a CUDA 12 build, since CUDA 13 has no kernels for this GPU"
    elif driver_cuda and driver_cuda < 13:
        extra, build = "torch-cuda12", "a CUDA 12 build, since CUDA 13 needs driver 580"
    else:
        return "Check the GPU with nvidia-smi, and that PyTorch is a CUDA build"
    return f"Install {build}: {sys.executable} -m pip install 'feedcheck[{extra}]'"


def main(framework: str) -> None:
    try:
        trainer_module(framework).try_gpu()
    except Exception as error:
        print((str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip("."))
        raise SystemExit(1) from None

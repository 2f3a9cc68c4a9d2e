"""All of a CUDA run on the stand-in GPUs but the tensors, which stay on the CPU. It takes the data's path."""

import sys
from dataclasses import replace

from feedcheck.devices import gpu_check
from feedcheck.experiments.training.plan.preparation import prepare, start_monitors
from feedcheck.experiments.training.plan.run import measure_points
from feedcheck.experiments.training.plan.stages import Stages
from tests.brief import run_briefly


def plan(session, run, evidence):
    on_cpu = replace(run, choice=replace(run.choice, device="cpu"))
    evidence.prepared = prepare(session, on_cpu, run.paths)
    start_monitors(session, run, evidence.prepared)
    measure_points(Stages(session, on_cpu, evidence))


if __name__ == "__main__":
    gpu_check.failure_of = lambda framework, uuid: None  # The stand-in GPUs run no kernel.
    run_briefly(
        sys.argv[1], plan, gpus=2, workload="tiny.toml", reader="torch", precision="fp32", duration=2, out="out"
    )

"""The manual's sbatch scripts, under stand-ins that note their arguments and their signals."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from forkpoint.experiments.executors.options import ExecutorOptions

PAGE = (Path(__file__).parents[1] / "docs/clusters.md").read_text()
ONE_NODE, WITH_RAY = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
SLURM = {
    "SLURM_JOB_ID": "77",
    "SLURM_JOB_NUM_NODES": "3",
    "SLURM_GPUS_ON_NODE": "2",
    "SLURM_CPUS_PER_TASK": "8",
    "SLURMD_NODENAME": "node-1",
    "CUDA_VISIBLE_DEVICES": "0,1",
}
STAND_IN = """#!/bin/bash
name=$(basename $0)
trap 'sleep 0.1; echo "$name stopped" >> calls; exit 143' TERM
echo "$name $* on $CUDA_VISIBLE_DEVICES" >> calls
case "$name $1" in
    hostname*) echo 127.0.0.1 ::1; exit;;
    scontrol* | "ray health-check") exit;;
esac
for _ in $(seq 1500); do
    [[ $name == forkpoint && -e fail ]] && exit 2
    sleep 0.02
done
"""


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("script", [ONE_NODE, WITH_RAY], ids=["one node", "ray"])
@pytest.mark.parametrize("event", ["preempted", "out of time", "failed"])
def test_a_job_is_queued_again_only_at_its_time_limit(tmp_path, script, event):
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    (programs / "activate").write_text(f"PATH={programs}:$PATH")
    for name in ("forkpoint", "srun", "scontrol", "ray", "hostname"):
        (programs / name).write_text(STAND_IN)
        (programs / name).chmod(0o755)
    (calls := tmp_path / "calls").touch()

    def wait_for(*texts):
        deadline = time.monotonic() + 20
        while not all(text in calls.read_text() for text in texts):
            assert time.monotonic() < deadline, calls.read_text()
            time.sleep(0.05)

    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=os.environ | SLURM) as job:
        wait_for("forkpoint run", *["ray start --head", "srun"] * (script == WITH_RAY))
        if event == "failed":
            (tmp_path / "fail").touch()
        else:
            job.send_signal(signal.SIGTERM if event == "preempted" else signal.SIGUSR1)
    said = calls.read_text()
    assert ("forkpoint stopped\nscontrol requeue 77" in said) == (event == "out of time")
    assert ("scontrol" in said) == (event == "out of time")
    assert event == "out of time" or job.returncode == {"preempted": 143, "failed": 2}[event]
    if script == WITH_RAY:
        wait_for("ray stopped", "srun stopped")
        assert "--num-gpus=1 on 1\n" in said and "srun --nodes=2 --ntasks=2" in said
        ray = ExecutorOptions(**yaml.safe_load(re.search("executor=(.*) on", said)[1])).ray
        assert (ray.address, ray.workers, ray.cpus) == ("127.0.0.1:6379", 5, 4)

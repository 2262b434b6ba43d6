"""`forkpoint check CONFIG --time`, beside the run that it estimates.

python -m benchmarks.estimating [--gsm8k FILE]

Without a file it runs the demo. With GSM8K's test.jsonl it runs the demo's pair on that.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

import forkpoint as fp
from forkpoint.experiments.recipes import recipe_text

_ON_GSM8K = {
    "prompt": {"template": "Question: {question}\nAnswer:", "stop": ["\nQuestion:"]},
    "sampling": {"samples": 2, "max_new_tokens": 96},
    "slice_by": None,
    "steps": ["profile", "gain_sources"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gsm8k", type=Path)
    parser.add_argument("--problems", type=int, default=128, help="of GSM8K")
    options = parser.parse_args()
    config = yaml.safe_load(recipe_text("demo"))
    if options.gsm8k:
        problems = {"path": str(options.gsm8k.resolve()), "limit": options.problems}
        config |= _ON_GSM8K | {"problems": problems}
    with tempfile.TemporaryDirectory() as name:
        (file := Path(name, "config.yaml")).write_text(yaml.safe_dump(config))
        estimate = json.loads(_forkpoint("check", file, "--time", "--json"))["time"]
        started = time.perf_counter()
        _forkpoint("run", file, "--out", out := Path(name, "run"))
        _compare(estimate, fp.Run.open(out), time.perf_counter() - started)


def _compare(estimate: dict[str, Any], run: fp.Run, seconds: float) -> None:
    print(f"pilot: {estimate['pilot_seconds']:.0f} s (load average {os.getloadavg()[0]:.1f})")
    steps = zip(estimate["steps"], run.steps, strict=True)
    pairs = {f"{row['step']}, s": (row["seconds"], step["seconds"]) for row, step in steps}
    tokens = run.table("rollouts").token_ids.map(len).sum()
    size = sum(file.stat().st_size for file in run.folder.rglob("*") if file.is_file())
    pairs |= {
        "whole command, s": (estimate["seconds"], seconds),
        "tokens": (estimate["tokens"], tokens),
        "disk, kB": (estimate["disk_bytes"] / 1000, size / 1000),
    }
    print(f"{'':18}{'estimate':>10}{'run':>10}{'ratio':>7}")
    for label, (estimated, measured) in pairs.items():
        print(f"{label:18}{estimated:10,.0f}{measured:10,.0f}{estimated / measured:7.2f}")


def _forkpoint(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("forkpoint"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    main()

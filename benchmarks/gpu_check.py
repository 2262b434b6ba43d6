"""`make gpu-check`: the CUDA tests, and then speeds on random weights. It needs no network.

Without a GPU it does the same at toy size, on a simulation of the GPU's path, to prove the script.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

from forkpoint import ModelPair
from forkpoint.workbench.models import fallbacks
from forkpoint.workbench.models.devices import release_memory

from .gpu_work import FULL_SIZES, TOY_SIZES, WORKS, Limits, Row, Size, Workbench
from .harness import hardware, matmul_rate, memory_rate
from .random_pair import SHAPES, random_pair
from .simulated_gpu import simulated_gpu

ROOT = Path(__file__).parents[1]
_SECONDS, _SECONDS_FOR_TESTS = 450, 240  # With its own start and end, under eight minutes.
_TARGETS = {
    "1.5B": {"sample": 20_000, "cross-sample": 9000, "profile": 35_000},
    "7B": {"sample": 10_000, "cross-sample": 4500, "profile": 10_000},
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"))
    parser.add_argument("--pairs", nargs="+", choices=SHAPES)
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"])
    parser.add_argument("--no-tests", dest="tests", action="store_false")
    options, started = parser.parse_args(), time.monotonic()
    transformers.logging.set_verbosity_error()
    options.out.mkdir(parents=True, exist_ok=True)
    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda:0" if has_gpu else "cpu")
    dtype = options.dtype or ("float16" if has_gpu else "float32")
    sizes = FULL_SIZES if has_gpu else TOY_SIZES

    tests = _run_tests(options.out / "tests.log") if options.tests else "not run"
    limits = Limits(matmul_rate(device, getattr(torch, dtype)), memory_rate(device))
    report: dict[str, Any] = {
        "hardware": hardware(device) + ("" if has_gpu else "; no GPU, so its path is simulated"),
        "packages": {name: version(name) for name in ("torch", "transformers")},
        "dtype": dtype,
        "sizes": {name: size._asdict() for name, size in sizes.items()},
        "limits": limits._asdict(),
        "tests": tests,
        "results": [],
    }
    with nullcontext() if has_gpu else simulated_gpu():
        for name in options.pairs or (list(_TARGETS) if has_gpu else ["toy"]):
            pair = cache(partial(random_pair, SHAPES[name], dtype, device))
            for work, (method, size) in WORKS.items():
                row = {"pair": name, "work": work, "target": _TARGETS.get(name, {}).get(work)}
                measure = partial(_measure, method, pair, sizes[size], limits)
                row |= _attempted(measure, started + _SECONDS - time.monotonic())
                report["results"].append(row)
                report |= {"fallbacks": [*fallbacks.notes], "seconds": time.monotonic() - started}
                # After each, so that a run that is cut short leaves what it has measured.
                (options.out / "gpu-check.json").write_text(json.dumps(report, indent=2))
                (options.out / "gpu-check.md").write_text(_table(report))
            del pair, measure
            release_memory()
    print(f"\n{_table(report)}\nWrote gpu-check.json and gpu-check.md to {options.out}.")
    has_errors = any("error" in row for row in report["results"])
    return int(tests.startswith("FAILED") or has_errors or bool(report["fallbacks"]))


def _run_tests(log: Path) -> str:
    """Only the files that have CUDA tests, since the others import the app's libraries."""
    files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.cuda" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-m", "cuda", "-v", "--tb=short", *sorted(files)]
    if torch.cuda.is_available() and find_spec("xdist"):  # Tiny models leave a GPU mostly idle.
        command += ["-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"]
    print(f"Running the CUDA tests, into {log}.", flush=True)
    with log.open("w") as file:
        try:
            status = subprocess.call(
                command,
                cwd=ROOT,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                stdout=file,
                stderr=file,
                timeout=_SECONDS_FOR_TESTS,
            )
        except subprocess.TimeoutExpired:
            return f"FAILED: they did not end within {_SECONDS_FOR_TESTS} s"
    lines = log.read_text().splitlines()
    summary = next((line.strip("= ") for line in reversed(lines) if line.startswith("==")), "")
    print("\n".join(lines[-60:]) if status else summary, flush=True)
    return f"FAILED: {summary}" if status else summary


def _measure(
    method: Callable[[Workbench], Row], pair: Callable[[], ModelPair], size: Size, limits: Limits
) -> Row:
    return method(Workbench(pair(), size, limits))


class _OutOfTime(BaseException):
    """Not an `Exception`, so that no check inside the engine takes it for a kernel's failure."""


def _attempted(measure: Callable[[], Row], seconds: float) -> Row:
    """One work's failure must not cost the others their time on the GPU."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    try:
        if seconds < 1:
            stop()
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(int(seconds))
        return measure()
    except _OutOfTime:
        return {"error": "no time was left"}
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {str(error)[:200]}"}
    finally:
        signal.alarm(0)
        release_memory()


def _table(report: dict[str, Any]) -> str:
    (size, long), limits = report["sizes"].values(), report["limits"]
    lines = [
        f"{report['hardware']}; transformers {report['packages']['transformers']}; "
        f"{report['dtype']}; {size['rows']} rows with {size['context']:,} tokens of context, "
        f"and in the long works {long['rows']} with {long['context']:,}.",
        f"It multiplies at {limits['flops'] / 1e12:.3g} TFLOP/s and moves "
        f"{limits['bytes'] / 1e12:.3g} TB/s. CUDA tests: {report['tests']}.",
        "",
        "| pair | work | rate | target | peer | peer's rate | ratio | the device's limit | share |",
        "| --- " * 9 + "|",
    ]
    for row in report["results"]:
        cells = [row.get("error"), *[""] * 6]
        if rate := row.get("rate"):
            peer, target = row.get("peer_rate"), f"{row['target']:,}" if row["target"] else ""
            cells = [f"{rate:,.0f} {row['unit']}/s", target, row.get("peer", "")]
            cells += [f"{peer:,.0f}", f"{rate / peer:.1f}×"] if peer else ["", ""]
            limit = row.get("limit")
            cells += [f"{limit:,.0f}", f"{rate / limit:.0%}"] if limit else ["", ""]
        lines.append(f"| {' | '.join([row['pair'], row['work'], *cells])} |")
    return "\n".join([*lines, "", *(f"FELL BACK: {note}" for note in report["fallbacks"])])


if __name__ == "__main__":
    sys.exit(main())

"""Sampling through a real vLLM server, with the demo's base model in float32.

It checks that greedy responses are the engine's, that other weights are refused, that forkpoint
keeps the server as busy as one batched request does, and that a killed server costs only the
shards in flight. It ends with status 1 if any of those fails.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

import forkpoint as fp
from forkpoint.experiments.config_file import load_experiment
from forkpoint.experiments.recipes import recipe_path

from .harness import timed
from .ports import free_port
from .vllm_server import kill, started

LEAST_RATIO = 0.9
_TIE_NATS = 1e-3
_PROBLEMS = 48


class ServerCheck:
    def __init__(self, port: int) -> None:
        demo = load_experiment(recipe_path("demo"), {})
        assert demo.problems and demo.prompt and demo.pair.rl
        self.base, self.rl = demo.pair.base.path, demo.pair.rl.path
        self.server = {"url": f"http://127.0.0.1:{port}/v1", "model": "model"}
        problems = fp.read_problems(str(demo.problems.path), limit=_PROBLEMS)
        self.task = fp.Task(problems, demo.prompt, demo.sampling)
        served = {"path": self.base, "server": self.server}
        self.pair = fp.ModelPair.load(served, self.rl, dtype="float32")
        self.failures: list[str] = []

    def report(self, has_passed: bool, line: str) -> None:
        print(f"{'ok    ' if has_passed else 'FAILED'} {line}", flush=True)
        self.failures += [] if has_passed else [line]

    def greedy(self) -> None:
        local, task = fp.ModelPair.load(self.base, dtype="float32"), self.task.greedy()
        served, here = fp.sample(self.pair, task, "base"), fp.sample(local, task, "base")
        gaps = []
        for prompt, first, second in zip(
            here.prompt_ids, served.token_ids, here.token_ids, strict=True
        ):
            if list(first) != list(second):
                at = next(n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
                model = local.model("base")
                with torch.inference_mode():
                    logits = model.module(model.ids([[*prompt, *first[:at]]])).logits[0, -1]
                gaps.append(abs(float(logits[first[at]] - logits[second[at]])))
        check = fp.check_servers(self.pair, task).iloc[0]
        self.report(
            max(gaps, default=0) < _TIE_NATS,
            f"Greedy: {len(here) - len(gaps)} of {len(here)} responses are the engine's, token for "
            f"token, and {sum(gap < _TIE_NATS for gap in gaps)} part at a tie. On the probe, "
            f"log-probabilities differ by {check.difference:.1g} nats.",
        )

    def other_weights(self) -> None:
        """The hard case is the checkpoint that RL began from, under the RL model's name."""
        pair = fp.ModelPair.load(self.base, {"path": self.rl, "server": self.server})
        try:
            fp.check_servers(pair, self.task)
            self.report(False, "Other weights: the base was accepted for the RL model.")
        except fp.InputError as error:
            self.report("is not the rl model" in str(error), f"Other weights: {error}")

    def rate(self, rounds: int) -> None:
        """Forkpoint's time includes grading. The peer sends no seed, which is the faster way."""
        contenders = {"forkpoint": self._through_forkpoint, "request": self._in_one_request}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for seed in range(rounds + 1):  # The first round warms the server's prefix cache.
            for name, contender in contenders.items():
                tokens, seconds = timed(contender, seed)
                rates[name] += [tokens / seconds] if seed else []
        ratios = [a / b for a, b in zip(rates["forkpoint"], rates["request"], strict=True)]
        self.report(
            statistics.median(ratios) >= LEAST_RATIO,
            f"Rate: {statistics.median(rates['forkpoint']):.0f} tokens/s, and "
            f"{statistics.median(rates['request']):.0f} in one batched request. The median ratio "
            f"of {rounds} rounds is {statistics.median(ratios):.2f} ({min(ratios):.2f} to "
            f"{max(ratios):.2f}).",
        )

    def restart(
        self, process: psutil.Process, start: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        """The first run gives up, and is resumed. The second waits for the server to come back."""
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as background:
            folders = Path(scratch, "resumed"), Path(scratch, "patient")
            runs = [
                background.submit(self._run, folder, retries)
                for folder, retries in zip(folders, (2, 60), strict=True)
            ]
            while not all(map(_shards, folders)) and not any(run.done() for run in runs):
                time.sleep(0.05)
            kill(process)
            message = runs[0].exception()
            before = [_shards(folder) for folder in folders]
            with start():
                finished = [self._run(folders[0], 2), runs[1].result()]
            for folder, kept, run in zip(folders, before, finished, strict=True):
                after, responses = _shards(folder), len(run.table("rollouts"))
                self.report(
                    0 < len(kept) < len(after)
                    and kept.items() <= after.items()
                    and responses == _PROBLEMS * self.task.sampling.samples
                    and isinstance(message, fp.InputError),
                    f"Restart, {folder.name} run: killed after {len(kept)} of {len(after)} shards, "
                    f"of which {len(kept.items() & after.items())} were not written again.",
                )
            print(f"       The run that gave up said: {message}")

    def _run(self, folder: Path, retries: int) -> fp.Run:
        server = self.server | {"retries": retries}
        changes = {"pair.base.server": server, "steps": [{"sample": {"policy": "base"}}]}
        changes |= {"sampling.batch_size": 32, "problems.limit": _PROBLEMS}
        return fp.run(recipe_path("demo"), folder, changes)

    def _through_forkpoint(self, seed: int) -> int:
        return fp.sample(self.pair, self.task.sampled(seed=seed), "base").token_ids.map(len).sum()

    def _in_one_request(self, seed: int) -> int:
        task, sampling = self.task, self.task.sampling
        body = {
            "model": "model",
            "prompt": [problem.prompt_ids for problem in task.encode(self.pair)],
            "n": sampling.samples,
            "max_tokens": sampling.max_new_tokens,
            "temperature": sampling.temperature,
            "stop": task.prompt.stop,
        }
        request = urllib.request.Request(
            f"{self.server['url']}/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)["usage"]["completion_tokens"]


def _shards(folder: Path) -> dict[str, int]:
    """When each shard of responses was written."""
    paths = folder.glob("shards/responses/[!.]*.parquet")
    return {path.name: path.stat().st_mtime_ns for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", type=Path, required=True, help="A Python that has vLLM.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only-rate", action="store_true")
    options = parser.parse_args()
    check = ServerCheck(port := free_port())
    check.pair.model("base")  # Fetches the weights, as the server stays offline.
    start = partial(started, options.vllm, check.base, "float32", port, "--enforce-eager")
    with start() as process:
        check.rate(options.rounds)
        if not options.only_rate:
            check.greedy()
            check.other_weights()
            check.restart(process, start)
    sys.exit(bool(check.failures))


if __name__ == "__main__":
    main()

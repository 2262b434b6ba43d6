"""vLLM as a peer: a server on loopback, in an environment of its own, since it pins its torch."""

import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from forkpoint import Sampling

from .ports import free_port, is_open

_STARTS_WITHIN_SECONDS = 1200
_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}


class VllmServer:
    def __init__(self, port: int, process: psutil.Process) -> None:
        self._address, self._process = f"http://127.0.0.1:{port}/v1", process
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._requests = 0
        self._pause()

    def sample(
        self, prompts: Sequence[Sequence[int]], sampling: Sampling, stop_ids: list[int]
    ) -> int:
        """All the responses in one request. Returns the tokens that were written."""
        self._requests += 1
        body: dict[str, Any] = {"model": "model", "prompt": [list(ids) for ids in prompts]}
        body |= {"n": sampling.samples, "max_tokens": sampling.max_new_tokens}
        body |= {"temperature": sampling.temperature, "top_p": sampling.top_p}
        body |= {"stop_token_ids": stop_ids, "ignore_eos": not stop_ids}
        # Prompts share pages within a request, and an earlier round's are of no help.
        body |= {"cache_salt": f"round-{self._requests}"}
        request = urllib.request.Request(
            f"{self._address}/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        self._resume()
        try:
            with self._opener.open(request) as reply:
                return json.load(reply)["usage"]["completion_tokens"]
        finally:
            self._pause()

    def _resume(self) -> None:
        for process in self._family():
            process.resume()

    def _pause(self) -> None:
        """Between requests, so that its polling takes no time from the other contenders."""
        for process in self._family():
            process.suspend()

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]


@contextmanager
def vllm_server(python: Path, model: Path, dtype: str) -> Iterator[VllmServer]:
    """With vLLM's default compilation. `python` is the interpreter that has it."""
    with started(python, model, dtype, port := free_port()) as process:
        yield VllmServer(port, process)


@contextmanager
def started(
    python: Path, model: Path | str, dtype: str, port: int, *options: str
) -> Iterator[psutil.Process]:
    """The server's process, once it answers. Its name for the model is `model`."""
    threads = torch.get_num_threads()
    command = [python, "-m", "vllm.entrypoints.openai.api_server", "--model", model, *options]
    command += ["--served-model-name", "model", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--dtype", dtype, "--generation-config", "vllm", "--max-model-len", "2048"]
    on_cpu = {"VLLM_CPU_KVCACHE_SPACE": "4", "VLLM_CPU_OMP_THREADS_BIND": f"0-{threads - 1}"}
    if torch.cuda.is_available():
        command += ["--gpu-memory-utilization", "0.4"]
    with (
        tempfile.TemporaryFile("w+") as log,
        psutil.Popen(
            command, env=on_cpu | os.environ | _PRIVATE, stdout=log, stderr=subprocess.STDOUT
        ) as process,
    ):
        try:
            deadline = time.monotonic() + _STARTS_WITHIN_SECONDS
            while not is_open(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"vLLM did not start:\n{log.read()[-4000:]}")
                time.sleep(1)
            yield process
        finally:
            kill(process)


def kill(process: psutil.Process) -> None:
    """With its engine, and with no warning, as when a node fails."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()

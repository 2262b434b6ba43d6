"""A server on loopback with vLLM's fields, over plain transformers, that can fail in every way."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tiny
import torch


class StandIn:
    def __init__(self, **models):
        self.models = models
        self.requests = []
        """The bodies of those that were answered."""
        self.trouble = lambda body: None
        """Gives a status to answer with, "drop", or None. It may also sleep, or swap the models."""
        self.key = self.context = self.metrics = None
        self.gives_ids = self.scores_prompts = self.gives_logprobs = True
        self.in_flight = self.most_in_flight = 0
        self.port, self._http, self._lock = 0, None, threading.Lock()

    def spec(self, model, **options):
        return {"url": f"http://127.0.0.1:{self.port}/v1", "model": model} | options

    def sampled(self, temperature=0.8):
        """The requests for responses. The probe has another temperature."""
        return [body for body in self.requests if body["temperature"] == temperature]

    def start(self):
        self._http = _Server(("127.0.0.1", self.port), _Handler)
        self._http.stand_in, self.port = self, self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    @contextmanager
    def running(self):
        self.start()
        try:
            yield self
        finally:
            self.stop()

    def listing(self):
        card = {"max_model_len": self.context, "owned_by": "vllm"}
        return {"data": [card | {"id": name} for name in self.models]}

    def answer(self, body):
        with self._lock:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if status := self.trouble(body):
                return status, {"error": {"message": "out of order"}}
            with self._lock:
                choice = self._choice(self.models[body["model"]], body)
                self.requests.append(body)
            return 200, {"choices": [choice]}
        finally:
            with self._lock:
                self.in_flight -= 1

    @torch.no_grad()
    def _choice(self, module, body):
        prompt, ids, reason, logprobs = body["prompt"], [], "length", []
        generator = torch.Generator().manual_seed(body.get("seed", 0))
        while reason == "length" and len(ids) < body["max_tokens"]:
            logp = module(torch.tensor([prompt + ids])).logits[0].log_softmax(-1)
            logits = logp[-1].clone()
            for token, bias in body.get("logit_bias", {}).items():
                logits[int(token)] += bias
            if temperature := body["temperature"]:
                ids.append(
                    int((logits / temperature).softmax(-1).multinomial(1, generator=generator))
                )
            else:
                ids.append(int(logits.argmax()))
            logprobs.append(float(logp[-1, ids[-1]]))
            text = tiny.tokenizer().decode(ids)
            if ids[-1] in body.get("stop_token_ids", ()) or any(
                s in text for s in body.get("stop", ())
            ):
                reason = "stop"
        choice = {"text": text.removesuffix("<|endoftext|>"), "finish_reason": reason}
        if self.gives_ids and body.get("return_token_ids"):
            choice["token_ids"] = ids
        if self.gives_logprobs and "logprobs" in body:
            choice["logprobs"] = {"token_logprobs": logprobs}
        if self.gives_logprobs and self.scores_prompts and "prompt_logprobs" in body:
            scored = [{str(t): {"logprob": float(logp[n, t])}} for n, t in enumerate(prompt[1:])]
            choice["prompt_logprobs"] = [None, *scored]
        return choice


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        stand_in = self.server.stand_in
        if self.path == "/metrics":
            self._reply(lambda: (200, stand_in.metrics) if stand_in.metrics else (404, {}))
        else:
            self._reply(lambda: (200, stand_in.listing()))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(lambda: self.server.stand_in.answer(body))

    def _reply(self, answer):
        key = self.server.stand_in.key
        is_allowed = key is None or self.headers["Authorization"] == f"Bearer {key}"
        status, reply = answer() if is_allowed else (401, {"error": "Unauthorized"})
        if status != "drop":
            with suppress(OSError):  # The client has gone.
                self.send_response(status)
                is_text = isinstance(reply, str)
                self.send_header("Content-Type", "text/plain" if is_text else "application/json")
                self.end_headers()
                self.wfile.write((reply if is_text else json.dumps(reply)).encode())

    def log_message(self, *arguments):
        pass


def pause(seconds):
    return lambda body: time.sleep(seconds)

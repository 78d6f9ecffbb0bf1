"""An OpenAI-compatible server on loopback, which generates the slow way and has the faults given to it."""

import json
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch

from tests.tiny_models import tiny_model

_OPENAI = {"model", "prompt", "max_tokens", "temperature", "top_p", "seed", "stop"}
_OPENAI |= {"frequency_penalty", "presence_penalty"}
# As `transformers serve` does, these refuse any other field.
_ONLY = {"transformers": {*_OPENAI, "generation_config"}, "openai": _OPENAI}
_ONE_AT_A_TIME = threading.Lock()


class Served:
    """A model, with its logits remembered from test to test."""

    def __init__(self, model, tokenizer):
        self.model, self.tokenizer = model, tokenizer
        self.logits = cache(self._logits)

    @torch.no_grad()
    def _logits(self, tokens):
        return self.model(torch.tensor([tokens]), use_cache=False).logits[0, -1].double().numpy()


@cache
def served_gpt2(seed=0, dtype="float32"):
    model, tokenizer = tiny_model("gpt2", seed)
    return Served(model.to(getattr(torch, dtype)), tokenizer)


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, served, dialect):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.served, self.dialect = served, dialect
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.headers = [], []
        self.unknown = 422  # the fault with which it meets a field or a prompt that it does not know
        # It may change either, or return a status, "drop", "cut" or the bytes to send.
        self.before, self.after = (lambda body: None), (lambda body, answer: None)

    def answer(self, body):
        tokenizer, has_ids = self.served.tokenizer, self.dialect == "ids"
        settings = body | json.loads(body.get("generation_config", "{}"))
        prompt = body["prompt"] if has_ids else tokenizer.encode(body["prompt"])
        ends = {0, *settings.get("stop_token_ids", ()), *settings.get("eos_token_id", ())}
        stream, tokens, reason = np.random.default_rng(body["seed"]), [], "length"
        while reason == "length" and len(tokens) < body["max_tokens"]:
            scores = self.served.logits((*prompt, *tokens))
            if body["temperature"]:
                least = np.sort(scores)[-max(settings.get("top_k", 2), 0)]  # 2 is its checkpoint's default
                scores = np.where(scores < least, -np.inf, scores) / body["temperature"]
                scores = scores + stream.gumbel(size=len(scores))
            tokens.append(int(scores.argmax()))
            if tokens[-1] in ends or any(stop in tokenizer.decode(tokens) for stop in body.get("stop", ())):
                reason = "stop"
        choice = {
            "index": 0,
            "text": tokenizer.decode(tokens, skip_special_tokens=True),
            "finish_reason": reason,
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)}
        return {"choices": [choice | {"token_ids": tokens} if has_ids else choice], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(self.headers)
        self._send(200, {"data": [{"id": "alias"}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with _ONE_AT_A_TIME:
            server.bodies.append(body)
            server.headers.append(self.headers)
            is_unknown = body.keys() - _ONLY.get(server.dialect, body.keys())
            if is_unknown or (server.dialect != "ids" and not isinstance(body["prompt"], str)):
                return server.unknown == "drop" or self._send(server.unknown, {"detail": "Unexpected"})
            fault = 404 if body["model"] != "alias" else server.before(body)
            answer = server.answer(body)
            fault = fault or server.after(body, answer)
        if isinstance(fault, int):
            self._send(fault, {"error": f"{server.address} refused {self.headers['Authorization']}"})
        elif fault != "drop":
            self._send(200, fault if isinstance(fault, bytes) else answer, is_cut=fault == "cut")

    def _send(self, status, content, is_cut=False):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(content), "retry-after-ms": 1}
        for name, value in (own | {"Location": f"{self.server.address}/elsewhere"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if is_cut else content)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(served=None, dialect="ids"):
    with StandIn(served or served_gpt2(), dialect) as server:
        server.handle_error = lambda *_: None  # a client that gives up leaves broken pipes
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

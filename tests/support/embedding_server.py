"""An OpenAI-compatible /v1/embeddings server, and a real multilingual model that it can serve."""

import json
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from tests.support.prerequisites import require_dependency

EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LAYER_COUNT, HEAD_COUNT = 12, 12


class MiniLM:
    """BERT with mean pooling, using the published weights. Written in numpy to avoid torch."""

    def __init__(self, tokenizer_path, weights_path):
        from tokenizers import Tokenizer

        # Truncates input to 128 tokens.
        self.tokenizer = Tokenizer.from_file(tokenizer_path).compile()
        data = np.asarray(np.memmap(weights_path, mode="r"))
        data_offset = 8 + int(data[:8].view("<u8")[0])
        self.weights = {
            name: data[data_offset:][slice(*tensor_info["data_offsets"])]
            .view("<f4")
            .reshape(tensor_info["shape"])
            for name, tensor_info in json.loads(data[8:data_offset].tobytes()).items()
            if tensor_info.get("dtype") == "F32"
        }

    def apply_linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def apply_layer_norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"]

    def apply_attention(self, x, name):
        q, k, v = (
            self.apply_linear(x, f"{name}.self.{part}")
            .reshape(len(x), HEAD_COUNT, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5
        exp_scores = np.exp(scores - scores.max(-1, keepdims=True))
        context = (
            (exp_scores / exp_scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        )
        return self.apply_layer_norm(
            x + self.apply_linear(context, f"{name}.output.dense"), f"{name}.output"
        )

    def __call__(self, text):
        ids = self.tokenizer.encode(text).ids
        word, position, token_type = (
            self.weights[f"embeddings.{part}_embeddings.weight"]
            for part in ("word", "position", "token_type")
        )
        x = self.apply_layer_norm(word[ids] + position[: len(ids)] + token_type[0], "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(LAYER_COUNT)):
            x = self.apply_attention(x, f"{layer}.attention")
            h = self.apply_linear(x, f"{layer}.intermediate.dense")
            h = h / 2 * (1 + np.tanh(0.7978846 * (h + 0.044715 * h * h * h)))  # GELU
            x = self.apply_layer_norm(
                x + self.apply_linear(h, f"{layer}.output.dense"), f"{layer}.output"
            )
        return x.mean(0).tolist()


@cache
def load_embedding_model():
    from huggingface_hub import hf_hub_download

    try:
        paths = [
            hf_hub_download(EMBEDDING_MODEL, name)
            for name in ("tokenizer.json", "model.safetensors")
        ]
    except OSError:
        paths = []
    return cache(MiniLM(*require_dependency(paths, f"{EMBEDDING_MODEL} from Hugging Face")))


class EmbeddingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.texts += texts
        self.server.keys.add(self.headers["Authorization"])
        path, _separator, query = self.path.partition("?")
        self.server.last_key_and_query = self.headers["api-key"], query
        data = [{"index": n, "embedding": self.server.embed(text)} for n, text in enumerate(texts)]
        status, body = self.server.fault or (200, json.dumps({"data": data}).encode())
        if max(map(len, texts)) > self.server.max_text_length:
            status, body = 400, b"{}"
        self.send_response(status if path == "/v1/embeddings" else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_embedding_server(embed):
    """Yield a running server. Set its `fault` to (status, body) to override every response."""
    with ThreadingHTTPServer(("127.0.0.1", 0), EmbeddingHandler) as server:
        server.embed, server.texts, server.keys, server.fault = embed, [], set(), None
        server.max_text_length = 10_000
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()

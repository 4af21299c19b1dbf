"""Adapters for tests: a small NumPy model with edits, honest or faulty, and the examples at a small size."""

from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "own_model"
VOCAB, DIM = 50, 16
PARAMETERS = DIM * (2 * VOCAB + 3 * DIM + 64)
WRITE = "cache[0][:, start:end], cache[1][:, start:end] = k, v"
READ = "keys, values = cache[0][:, :end], cache[1][:, :end]"
EMPTY = "[np.zeros((len(tokens), capacity, 16), self.dtype) for _ in 'kv']"
PREFILL = f"return self.run(tokens, 0, {EMPTY})"
STEP = "return self.run(tokens[:, None], position, cache)"
LOAD = "return Model(dtype)"
NUMPY = f"""\
import ml_dtypes, numpy as np
CONTEXT_WEIGHT = 1.0

class Model:
    vocab_size, max_context = 50, 64

    def __init__(self, dtype):
        rng, self.dtype = np.random.default_rng(0), dtype
        shapes = dict(embed=(50, 16), places=(64, 16), qkv=(3, 16, 16), head=(16, 50))
        self.params = {{name: (0.5 * rng.normal(size=shape)).astype(dtype) for name, shape in shapes.items()}}

    def run(self, tokens, start, cache):
        end, p = start + tokens.shape[1], self.params
        x = p['embed'][tokens] + p['places'][start:end]
        q, k, v = ((x @ w).astype(self.dtype) for w in p['qkv'])
        {WRITE}
        {READ}
        shares = np.exp(np.einsum('bd,btd->bt', q[:, -1].astype('f'), keys.astype('f')) / 16)
        mixed = np.einsum('bt,btd->bd', shares / shares.sum(-1, keepdims=True), values.astype('f'))
        return ((x[:, -1] + CONTEXT_WEIGHT * mixed) @ p['head']).astype(self.dtype), cache

    def prefill(self, tokens, capacity):
        {PREFILL}

    def step(self, tokens, position, cache):
        {STEP}

def load(path, dtype, device):
    {LOAD}
"""


def edited(text, edits):
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def example(name, edits=None):
    text = (EXAMPLES / name).read_text().replace("4, 4, 256", "1, 2, 16").replace("4096, 1024", "50, 64")
    return edited(text, edits or {})

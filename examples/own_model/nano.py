"""A nanoGPT-style model in torch. `path` may hold a ckpt.pt with its state dict; else its weights are random."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

LAYERS, HEADS, DIM = 4, 4, 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, 3 * DIM)), nn.Linear(DIM, DIM)
        up, down = nn.Linear(DIM, 4 * DIM), nn.Linear(4 * DIM, DIM)
        self.mlp = nn.Sequential(nn.LayerNorm(DIM), up, nn.GELU(), down)

    def forward(self, x, start, cache):
        end = start + x.shape[1]
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        cache[0, :, :, start:end], cache[1, :, :, start:end] = k, v  # at its position, never appended
        y = scaled_dot_product_attention(q, *cache[:, :, :, :end], is_causal=start == 0)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    vocab_size, max_context = 4096, 1024

    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(self.vocab_size, DIM), nn.Embedding(self.max_context, DIM)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, self.vocab_size, bias=False))

    def forward(self, tokens, start, cache):
        x = self.wte(torch.as_tensor(tokens, device=cache.device))
        x = x + self.wpe.weight[start : start + x.shape[1]]
        for block, own in zip(self.blocks, cache, strict=True):
            x = block(x, start, own)
        return self.head(x[:, -1]), cache

    def prefill(self, tokens, capacity):
        cache = self.wte.weight.new_zeros(LAYERS, 2, len(tokens), HEADS, capacity, DIM // HEADS)
        return self(tokens, 0, cache)

    def step(self, tokens, position, cache):
        return self(tokens[:, None], position, cache)


def load(path, dtype, device):
    model = GPT()
    if (path / "ckpt.pt").exists():
        model.load_state_dict(torch.load(path / "ckpt.pt", map_location="cpu"))
    return model.to(device, getattr(torch, dtype)).eval()

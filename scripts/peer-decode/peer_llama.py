"""llama.cpp as a peer: the same float32 weights as a GGUF file, run through its C interface."""

import platform
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from peer_tools import Case, Run

from steadybench.models.architecture import weight_shapes
from steadybench.models.readers.formats import read_model
from steadybench.models.source import inspect_folder
from steadybench.plugin.logits import prompt, step_tokens

CONTEXT_GRAIN = 256  # llama.cpp sizes a sequence's cache in multiples of this
_NAMES = {
    "embed.weight": "token_embd",
    "final_norm.scale": "output_norm",
    "attention_norm.scale": "attn_norm",
    "out.weight": "attn_output",
    "mlp_norm.scale": "ffn_norm",
    "mlp.down.weight": "ffn_down",
}


def gguf_path(folder: Path, scratch: Path) -> Path:
    return scratch / f"{folder.name}.gguf"


def write_gguf(folder: Path, scratch: Path) -> None:
    """For a Llama with a tied head and no biases."""
    import gguf

    source = inspect_folder(folder)
    stored = read_model(source)
    model = stored.architecture
    writer = gguf.GGUFWriter(gguf_path(folder, scratch), "llama")
    writer.add_context_length(model.max_context)
    writer.add_embedding_length(model.dim)
    writer.add_block_count(model.num_blocks)
    writer.add_feed_forward_length(model.hidden_dim)
    writer.add_head_count(model.n_heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_layer_norm_rms_eps(model.norm_eps)
    writer.add_rope_dimension_count(model.head_size)
    writer.add_rope_freq_base(float(source.config["rope_theta"]))
    writer.add_vocab_size(model.vocab_size)
    writer.add_tokenizer_model("no_vocab")

    def adjacent_pairs(rows: np.ndarray) -> np.ndarray:
        """llama.cpp's rotary positions pair neighbours, not halves."""
        return rows.reshape(-1, 2, model.head_size // 2, model.dim).swapaxes(1, 2).reshape(rows.shape)

    for name, shape in weight_shapes(model).items():
        stored.fills[name](values := np.empty(shape, np.float32))
        prefix = ""
        if name.startswith("blocks."):
            _, index, name = name.split(".", 2)
            prefix = f"blk.{index}."
        if name == "qkv.weight":
            queries, keys, values = np.split(
                values, np.cumsum([model.n_heads, model.kv_heads]) * model.head_size
            )
            tensors = {"attn_q": adjacent_pairs(queries), "attn_k": adjacent_pairs(keys), "attn_v": values}
        elif name == "mlp.up.weight":
            tensors = {"ffn_gate": values[0], "ffn_up": values[1]}
        else:
            tensors = {_NAMES[name]: values}
        for part, tensor in tensors.items():
            writer.add_tensor(f"{prefix}{part}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama:
    """With llama.cpp's default float16 cache, and a cache of its own for each sequence."""

    def __init__(self, folder: Path, scratch: Path, threads: int, flash: bool) -> None:
        import llama_cpp

        self.api, self.threads, self.flash = llama_cpp, threads, flash
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        features = llama_cpp.llama_print_system_info().decode()
        if platform.machine() == "x86_64" and "AVX2 = 1" not in features:
            raise SystemExit(
                f"This llama.cpp was built without AVX2, so beating it proves nothing: {features}"
            )
        self.vocab_size = read_model(inspect_folder(folder)).architecture.vocab_size
        settings = llama_cpp.llama_model_default_params()
        settings.use_mmap = False  # its weights then get the same kind of memory as the others'
        self.model = llama_cpp.llama_model_load_from_file(bytes(gguf_path(folder, scratch)), settings)
        self.context = None

    def prepare(self, case: Case) -> Run:
        api, last = self.api, case.context - 1
        if self.context:
            api.llama_free(self.context)
        settings = api.llama_context_default_params()
        settings.n_ctx = case.batch_size * -(-case.context // CONTEXT_GRAIN) * CONTEXT_GRAIN
        settings.n_seq_max = case.batch_size
        settings.n_threads = settings.n_threads_batch = self.threads
        settings.flash_attn_type = int(self.flash)
        settings.kv_unified = False
        self.context = api.llama_init_from_model(self.model, settings)
        memory = api.llama_get_memory(self.context)
        tokens = prompt(self.vocab_size, case.context)
        if case.prefill:
            batch, kept = self._batch(tokens, range(case.context), [0] * case.context, outputs=1), 0
        else:
            self._decode(self._batch(tokens[:last], range(last), [0] * last, outputs=1))
            for sequence in range(1, case.batch_size):
                api.llama_memory_seq_cp(memory, 0, sequence, -1, -1)
            tokens = step_tokens(self.vocab_size, case.batch_size, case.context)
            batch, kept = self._batch(tokens, [last] * len(tokens), range(len(tokens)), len(tokens)), last

        def run() -> np.ndarray:
            logits = self._decode(batch)
            api.llama_memory_seq_rm(memory, -1, kept, -1)
            return logits

        return run

    def _batch(
        self, tokens: np.ndarray, positions: Sequence[int], sequences: Sequence[int], outputs: int
    ) -> object:
        batch = self.api.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens.tolist()):
            batch.token[index], batch.pos[index] = token, positions[index]
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequences[index]
            batch.logits[index] = index >= len(tokens) - outputs
        return batch

    def _decode(self, batch: object) -> np.ndarray:
        """The first output's logits, without a copy."""
        if status := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (self.vocab_size,))

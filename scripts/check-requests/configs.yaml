# Each of `configs` is laid over `common`, and every job that it plans is measured.
common:
  devices: [{threads: 1}]
  rounds: 1
  calibrate: false
  pacer: none
  pacing_budget_s: 1
  prefill: {lengths: [512]}
  decode: {contexts: [256]}
  batch: {sizes: [32]}
  train: {batch_sizes: [2], lengths: [128]}
of_unknown_size: [unseen-adapter]
configs:
  135m-xla:
    checkpoints: &135m [hf:HuggingFaceTB/SmolLM2-135M-Instruct]
    engines: [xla]
    suites: [batch]
  135m-transformers: {checkpoints: *135m, engines: [transformers], suites: [batch, train]}
  135m-int4: {checkpoints: *135m, engines: [native, llama.cpp, onnxruntime], dtypes: [int4], suites: [batch]}
  distilgpt2:
    checkpoints: &distilgpt2 [hf:distilbert/distilgpt2]
    engines: [xla]
    dtypes: [bfloat16]
    suites: [prefill, quality, train]
  demos:
    engines: [auto]
    pacer: gqa
    suites: [decode, breakdown]
  small-pair:
    architectures: {base: {n_heads: 8, num_blocks: 3, vocab_size: 1024, dim: 512}, vary: {attention: [mha, gqa]}}
    engines: [native]
    pacer: auto
    baseline: attention=mha
    serving: {prompt_tokens: [128], output_tokens: [1], batch_sizes: [1]}
    head_to_head: {budget_s: 3}
    suites: [requests, head_to_head]
  135m-openvino: {checkpoints: *135m, engines: [openvino], dtypes: [int8], suites: [batch]}
  360m-floats:
    checkpoints: &360m [hf:HuggingFaceTB/SmolLM2-360M-Instruct]
    engines: [native, transformers]
    dtypes: [bfloat16]
    decode: {contexts: [32]}
    suites: [decode]
  360m-converted:
    checkpoints: *360m
    engines: [llama.cpp, onnxruntime]
    decode: {contexts: [32]}
    suites: [decode]
  135m-torchao: {checkpoints: *135m, engines: [transformers], dtypes: [int8], decode: {contexts: [32]}, suites: [decode]}
  distilgpt2-paced: {checkpoints: *distilgpt2, engines: [native, transformers], pacer: auto, suites: [decode]}
  wide:
    architectures:
      base: {model_type: llama, vocab_size: 32000, hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 2,
        num_attention_heads: 32, num_key_value_heads: 8, max_position_embeddings: 4096}
      vary: {num_hidden_layers: [2]}
    engines: [xla]
    dtypes: [bfloat16]
    decode: {contexts: [32]}
    suites: [decode]
  # The estimates were not fitted to those below.
  unseen-gpt2:
    checkpoints: [hf:openai-community/gpt2]
    devices: &two [{threads: 2}]
    engines: [native, xla, transformers]
    batch: {sizes: [64], context: 256}
    suites: [batch]
  unseen-experts:
    architectures:
      base: {model_type: qwen3_moe, vocab_size: 16000, hidden_size: 1024, moe_intermediate_size: 512, num_experts: 32,
        num_experts_per_tok: 4, num_hidden_layers: 6, num_attention_heads: 16, num_key_value_heads: 4,
        max_position_embeddings: 4096}
      vary: {num_hidden_layers: [6]}
    devices: *two
    engines: [native]
    dtypes: [bfloat16, int8]
    prefill: {lengths: [2048]}
    suites: [prefill, batch]
  unseen-defaults:
    checkpoints: *360m
    devices: *two
    engines: [auto]
    pacer: auto
    decode: {contexts: [64, 512, 2048]}
    suites: [decode]
  unseen-compiled: {checkpoints: *135m, devices: *two, engines: [torch-compile], suites: [decode]}
  unseen-adapter:
    checkpoints: [{path: examples/own_model/runs/nano, adapter: examples/own_model/nano.py}]
    devices: *two
    suites: [decode]

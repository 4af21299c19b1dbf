# Every key is optional: docs/reference/config.md lists them, and `steadybench init FILE` writes them all.

# checkpoints: [runs, hf:HuggingFaceTB/SmolLM2-135M-Instruct]
# suites: [prefill, decode, batch]
devices: [auto] # the CPU and every GPU or TPU here; or name some, as in [cuda:0]
engines: [auto]
rounds: 3

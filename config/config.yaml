# Every key is optional: docs/reference/config.md lists them, and `steadybench init FILE` writes them all.

# checkpoints: [runs, hf:HuggingFaceTB/SmolLM2-135M-Instruct]
# suites: [prefill, decode, batch]
# devices: [cpu, cuda:0]
engines: [auto]
rounds: 3

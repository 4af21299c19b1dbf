suites: [sorting, decode]
sorting:
  sizes: [1000, 30000, 1000000]
checkpoints: ["hf:HuggingFaceTB/SmolLM2-135M-Instruct"]
engines: [numpy, xla]
decode:
  contexts: [64, 256]

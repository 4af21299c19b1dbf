"""The time that onnxruntime-genai's own Generator takes, with the clock around the calls that its benchmark times."""

import json
import os
import statistics
import time
from pathlib import Path

from steadybench.plugin.logits import prompt

WARM, PREFILLS, STEPS = 2, 7, 24


def own_tool_ms(model: Path, suite: str, context: int, threads: int) -> float:
    """A step includes choosing the likeliest token."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as og

    config = og.Config(str(model))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    loaded = og.Model(config)
    vocab_size = json.loads((model / "genai_config.json").read_text())["model"]["vocab_size"]

    def new_generator(length: int) -> og.Generator:
        options = og.GeneratorParams(loaded)
        options.set_search_options(do_sample=False, min_length=length, max_length=length)
        return og.Generator(loaded, options)

    seconds = []
    if suite == "prefill":
        tokens = prompt(vocab_size, context)
        for _ in range(WARM + PREFILLS):
            generator = new_generator(context + 1)
            start = time.perf_counter()
            generator.append_tokens(tokens)
            seconds.append(time.perf_counter() - start)
    else:
        first = max(1, context - WARM - STEPS // 2)
        generator = new_generator(first + WARM + STEPS + 1)
        generator.append_tokens(prompt(vocab_size, first))
        generator.generate_next_token()  # only chooses from the prefill's logits
        for _ in range(WARM + STEPS):
            start = time.perf_counter()
            generator.generate_next_token()
            seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM:])

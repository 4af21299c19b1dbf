"""OpenVINO's own figures: the perf_metrics of openvino-genai's LLMPipeline, as its benchmark reads them.

openvino-genai needs the openvino of its own release. If that is not ours, install the two with
`pip install --target FOLDER openvino-genai`, and name the folder in OPENVINO_GENAI_PATH.
"""

import os
import sys
from pathlib import Path
from statistics import median

import numpy as np

RUNS, STEPS = 5, 16


def own_tool_ms(model: Path, suite: str, context: int, threads: int) -> float:
    sys.path[:0] = filter(None, [os.environ.get("OPENVINO_GENAI_PATH")])
    import openvino as ov
    import openvino_genai as genai

    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = (
        False  # as its benchmark has it, or a repeated prompt would cost nothing
    )
    scheduler.max_num_batched_tokens = sys.maxsize
    pipeline = genai.LLMPipeline(model, "CPU", scheduler_config=scheduler, INFERENCE_NUM_THREADS=threads)
    length, new = (context, 1) if suite == "prefill" else (max(context - STEPS // 2, 1), 1 + STEPS)
    tokens = ov.Tensor(np.random.default_rng(0).integers(1, 256, (1, length)))
    config = genai.GenerationConfig(max_new_tokens=new, ignore_eos=True)
    runs = [pipeline.generate(tokens, config).perf_metrics for _ in range(1 + RUNS)][1:]
    if suite == "prefill":
        return median(run.get_ttft().mean for run in runs)
    return median(micros for run in runs for micros in run.raw_metrics.m_durations[-STEPS:]) / 1e3

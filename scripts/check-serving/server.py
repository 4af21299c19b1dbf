"""A real server on llama.cpp's C interface, with the schedule that steadybench simulates."""

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from steadybench.measure.devices import Device
from steadybench.models.engines.llama_cpp.session import Batch, Cache, Loaded, Settings
from steadybench.plugin.logits import TOLERANCES, require_agreement


@dataclass
class Sequence:
    number: int
    slot: int
    position: int  # of the next token that it reads


class Server:
    """Each request reads a seeded text, whatever the model predicts, so that its logits can be checked.

    There are more texts than slots, so no two sequences of a batch are alike.
    """

    def __init__(self, file, settings, request, slots):
        self.model, self.request, self.slots = Loaded([file], Device(), Settings(**settings)), request, slots
        shape = (slots + 1, request.prompt_tokens + request.steps)
        self.texts = np.random.default_rng(0).integers(self.model.vocab_size, size=shape, dtype=np.int32)
        self.cache = Cache(self.model, slots, request.tokens)

    def _text(self, number):
        return self.texts[number % len(self.texts)]

    def expected(self):
        """The logits that end each text, from one pass over it alone."""
        caches = (Cache(self.model, 1, len(text)) for text in self.texts)
        return np.array(
            [own.logits(own.prompt(text))[0] for own, text in zip(caches, self.texts, strict=True)]
        )

    def _prefill(self, sequence):
        prompt = self._text(sequence.number)[: sequence.position]
        return self.cache.logits(self.cache.prompt(prompt, sequence.slot))

    def _step(self, batch):
        tokens = np.array([self._text(each.number)[each.position] for each in batch])
        places = [each.position for each in batch], [each.slot for each in batch]
        for each in batch:
            each.position += 1
        return self.cache.logits([Batch(tokens, *places, len(batch))])

    def serve(self, arrivals_ms, expected):
        """When each request got its first and its last token, in ms by the wall clock."""
        first, ended, outputs = (np.zeros(len(arrivals_ms)), np.zeros(len(arrivals_ms)), {})
        waiting, running, start = deque(enumerate(arrivals_ms)), [], time.perf_counter()

        def now():
            return (time.perf_counter() - start) * 1e3

        while waiting or running:
            if not running:
                time.sleep(max(0, waiting[0][1] - now()) / 1e3)
            is_prefill = not running or (waiting and len(running) < self.slots and waiting[0][1] <= now())
            if is_prefill:
                # llama.cpp takes a pass for each run of neighbouring slots, so they are handed out in a ring.
                slot = (running[-1].slot + 1) % self.slots if running else 0
                running.append(Sequence(waiting.popleft()[0], slot, self.request.prompt_tokens))
                batch, logits = running[-1:], self._prefill(running[-1])
            else:
                batch = sorted(running, key=lambda each: each.slot)
                logits = self._step(batch)
            logits.argmax(-1)  # a server would pick the tokens
            done_ms = now()
            for each, own in zip(batch, logits, strict=True):
                if is_prefill:
                    first[each.number] = done_ms
                if each.position == self.texts.shape[1]:
                    ended[each.number], outputs[each.number] = done_ms, own
                    self.cache.cut(each.slot, 0)
                    running.remove(each)
        for number, logits in outputs.items():
            what = f"request {number} disagrees with a pass over its text alone"
            require_agreement(
                logits, expected[number % len(expected)], TOLERANCES["int8"], what, may_shift=True
            )
        return first, ended


def run(file, settings, request, slots, schedules, expected):
    """For a fresh process. Also returns `expected`, which it works out if that is None."""
    server = Server(file, settings, request, slots)
    expected = server.expected() if expected is None else expected
    server.serve([0.0], expected)  # a server that has just started is not the subject
    return [server.serve(arrivals_ms, expected) for arrivals_ms in schedules], expected

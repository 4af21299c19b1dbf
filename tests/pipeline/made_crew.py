"""A crew without processes. A subclass says what its workers answer to `alone`."""


class MadeCrew:
    alive = True

    def __init__(self, subjects):
        self.subjects, self.workers, self.installed = subjects, [self] * len(subjects), {}

    def __enter__(self):
        return self

    def together(self, function):
        return [{"software": {}, "tpu": None}] * len(self.subjects)

    def call(self, side, function, **arguments):
        return {}

    __exit__ = load = start_timing = lambda *_: None

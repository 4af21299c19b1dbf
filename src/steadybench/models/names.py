"""What tells the subjects of a table apart, in words. It works on rows of text, without pandas."""

from collections.abc import Iterable

from steadybench.models.standings import Cells, Subject, subject_of
from steadybench.report.formats import with_format

CHECKPOINT, ENGINE, DTYPE, SETTINGS = range(4)


class Names:
    def __init__(self, rows: Iterable[Cells]) -> None:
        self._formats: dict[Subject, str] = {}
        for cells in rows:  # a point that failed may not know its format
            self._formats[subject_of(cells)] = self._formats.get(subject_of(cells)) or cells.get("format", "")
        parts = list(map(self.parts, self._formats))
        self.varied = [place for place in range(4) if len({each[place] for each in parts}) > 1]
        renamed = {(*each[:DTYPE], own or each[DTYPE], each[SETTINGS]) for each, own in self._formats.items()}
        self.formats_suffice = len(renamed) == len(parts)  # two dtypes may give one format
        self._shared = [
            part for place, part in enumerate(parts[0]) if place not in (CHECKPOINT, *self.varied)
        ]

    def parts(self, subject: Subject) -> Subject:
        checkpoint, engine, dtype, settings = subject
        return checkpoint, engine, with_format(dtype, self._formats[subject]), settings

    def details(self, subject: Subject) -> list[str]:
        """All but its checkpoint, and but what all share."""
        parts = list(self.parts(subject))
        if parts[DTYPE] != subject[DTYPE] and self.formats_suffice:
            parts[DTYPE] = self._formats[subject]
        return [parts[place] for place in self.varied if place != CHECKPOINT and parts[place]]

    def brief(self, subject: Subject) -> str:
        """With its checkpoint only where nothing else would tell it from the rest."""
        details = self.details(subject)
        return " ".join([subject[CHECKPOINT]] * (CHECKPOINT in self.varied or not details) + details)

    def shared(self) -> str:
        """What all have in common, apart from a checkpoint."""
        return ", ".join(filter(None, self._shared))

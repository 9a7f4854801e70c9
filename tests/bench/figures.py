"""One row of the benchmark's table."""

from typing import NamedTuple


class Figure(NamedTuple):
    measure: str
    value: float
    unit: str = ""
    basis: str = ""  # the raw numbers behind a ratio
    most: float | None = None
    least: float | None = None

    @property
    def missed(self):
        too_high = self.most is not None and self.value > self.most
        return too_high or (self.least is not None and self.value < self.least)

    def cells(self):
        digits = 0 if self.unit == "MiB" or isinstance(self.value, int) else 2
        bounds = (("at most", self.most), ("at least", self.least))
        target = "".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
        result = f"{self.value:,.{digits}f} {self.unit}".strip()
        return [self.measure, result, target, "MISSED" * self.missed, self.basis]


def ratio(measure, subject, baseline, unit, **target):
    digits = 0 if unit == "a second" else 1
    basis = f"{subject:,.{digits}f} against {baseline:,.{digits}f} {unit}"
    return Figure(measure, subject / baseline, "times", basis, **target)

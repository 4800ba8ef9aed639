"""Running xLearn, and reading its log."""

import re
import statistics
from typing import NamedTuple

from benchmarks.harness import Process, run_peer


class XlearnRun(NamedTuple):
    process: Process
    passes: list[list[float]]  # Each line's numbers: the pass, the losses, any AUC, the seconds.

    @property
    def seconds_a_pass(self):
        return statistics.median(line[-1] for line in self.passes)

    @property
    def last_auc(self):
        return self.passes[-1][-2]


def run_xlearn(kind, train, threads, epochs, rank, test="-"):
    process = run_peer("xlearn", "xlearn_passes", kind, train, test, threads, epochs, rank)
    lines = re.findall(r"%[^\]]*\]\S*((?:[\d. e+-]|nan|inf)+)$", process.output, re.M)
    return XlearnRun(process, [[float(word) for word in line.split()] for line in lines])

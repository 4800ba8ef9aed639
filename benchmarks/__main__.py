"""``python -m benchmarks [NAME ...]`` runs the suites in ``benchmarks/suites``, and prints tables.

A suite has ``run()``, which yields a ``Result`` for each job.
"""

import pkgutil
import sys
from importlib import import_module

from benchmarks import suites
from benchmarks.harness import processor


def line(result):
    def figure(value):
        return "" if value is None else f"{value:.4g} {result.unit}"

    ratio, target = "", ""
    if result.ratio is not None:
        ratio = f"{result.ratio:.3g}×"
    if result.target is not None:
        target = f"{result.target:.4g}{'×' * bool(ratio)}{'' if result.met else ', **missed**'}"
    peer = f"{result.peer} {figure(result.theirs)}".strip()
    return f"| {result.job} | {figure(result.ours)} | {peer} | {ratio} | {target} | {result.note} |"


def main(names):
    available = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    if unknown := set(names) - set(available):
        sys.exit(f"no suite is called {', '.join(unknown)}; choose from {', '.join(available)}")
    print(f"On {processor()}.")
    for name in names or available:
        print(f"\n## {name}\n\n| Job | linrank | Peer | Ratio | Target | Note |\n{'|---' * 6}|")
        for result in import_module(f"benchmarks.suites.{name}").run():
            print(line(result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

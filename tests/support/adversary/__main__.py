"""Searches for workloads that break what `verify` proves of random policies."""

import argparse
import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from support.adversary.report import Report, search_one


def shard(text):
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise ValueError(text)
    return number, count


def main():
    parser = argparse.ArgumentParser("python -m support.adversary", description=__doc__)
    add = parser.add_argument
    add("--policies", type=int, default=200, help="how many, over all shards (200)")
    add("--seed", type=int, default=0, help="that of the first policy; the next has one more (0)")
    add("--effort", type=int, default=150, help="about how many passes for each policy (150)")
    add("--shard", type=shard, default=(1, 1), metavar="K/N", help="only every Nth, from the Kth")
    add("--processes", type=int, default=1, help="how many search at once (1)")
    add("--out", type=Path, default=Path("build/breaks"), help="where breaks go (build/breaks)")
    options = parser.parse_args()
    number, count = options.shard
    seeds = range(options.seed, options.seed + options.policies)[number - 1 :: count]
    report = Report()
    with ProcessPoolExecutor(options.processes, initializer=gc.freeze) as pool:
        for part in pool.map(partial(search_one, effort=options.effort, folder=options.out), seeds):
            report.add(part)
            for line in part.breaks:
                print(line, file=sys.stderr)
    print("\n".join(report.lines()))
    return bool(report.breaks)


if __name__ == "__main__":
    sys.exit(main())

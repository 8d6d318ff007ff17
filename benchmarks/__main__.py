"""Selection, speed and scaling: `python -m benchmarks LOGS`."""

import argparse
from pathlib import Path

from benchmarks import fit, speed
from benchmarks.recall import __main__ as recall
from benchmarks.scaling import __main__ as scaling


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("logs", help="a folder of agent logs or message lists")
    parser.add_argument("--probes", metavar="FILE", help="questions about these logs, or those in `cases` beside FILE")
    options = parser.parse_args()
    logs = options.logs
    fit.main([logs])  # first, while no cache has met these logs
    speed.main([logs])
    if options.probes:
        beside = Path(options.probes).with_name("cases")
        recall.main([str(beside) if beside.is_dir() else logs, "--probes", options.probes])
    else:
        recall.main([logs])
    scaling.main([logs])  # last, since it needs PostgreSQL


if __name__ == "__main__":
    main()

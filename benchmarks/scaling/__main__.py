"""What handoffs, imports and searches cost, alone and beside large jobs, as ratios within one run, on both stores."""

import argparse
import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.recall.cases import load_cases, texts, tokens
from benchmarks.scaling import rows
from benchmarks.scaling.bench import STORES, Bench


def main(argv: Sequence[str] | None = None) -> None:
    names = [module.name for module in pkgutil.iter_modules(rows.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of agent logs; its longest history is the 1× thread")
    parser.add_argument("--size", type=float, default=1, help="scales every thread and count (default 1)")
    parser.add_argument("--store", choices=STORES, help="only this one")
    parser.add_argument("--only", choices=names, nargs="+", help="only these rows")
    arguments = parser.parse_args(argv)
    if not (cases := load_cases(arguments.logs)):
        parser.error(f"no long log under {arguments.logs}")
    case = max(cases, key=lambda case: sum(map(tokens, texts(case.messages))))
    history = case.messages[: round(len(case.messages) * arguments.size)]
    print(f"1× is {case.path.name}: {len(history):,} messages, {sum(map(tokens, texts(history))):,} tokens")
    for store in [arguments.store] if arguments.store else STORES:
        print(f"\n| {store} | time | against | time | ratio | at most |\n|---|---|---|---|---|---|")
        with Bench(store, history, case.path, arguments.size) as bench:
            for name in arguments.only or names:
                for row in importlib.import_module(f"{rows.__name__}.{name}").measure(bench):
                    print(row, flush=True)


if __name__ == "__main__":
    main()

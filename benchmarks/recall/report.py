"""Score Handoff and its peers on a folder of logs and on long chats, and print the tables of docs/benchmarks.md."""

import argparse
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from benchmarks.recall.cases import FEWEST_FACTS, MOST_CUTS, SHORTEST_HISTORY, Case, load_cases
from benchmarks.recall.chats import CHAT_STRATEGIES, LANGUAGES, evidence_kept
from benchmarks.recall.measures import Scores, average, measure
from benchmarks.recall.probes import ProbeScores, load_probes, score_probes
from benchmarks.recall.strategies import STRATEGIES, missing_package

_PLOTTED_BUDGETS = (2_000, 4_000, 8_000, 16_000, 32_000)
_MEASURES = [field.replace("_", " ") for field in Scores._fields]


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if not options.logs.is_dir():
        parser.error(f"{options.logs} is not a folder")
    if options.plot and not find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    cases = load_cases(options.logs, options.shortest_history, options.cuts)
    if not cases:
        parser.error(
            f"no log in {options.logs} has a turn that uses {FEWEST_FACTS} earlier names after"
            f" {options.shortest_history:,} tokens of history: give longer logs, or lower --shortest-history"
        )
    names = [name for name in options.strategies if _is_installed(name)]
    try:
        probes = load_probes(options.probes, cases) if options.probes else []
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.probes}: {error}")
    if options.probes and not probes:
        parser.error(f'no probe in {options.probes} has the name of a log in {options.logs} as its "case"')

    @cache
    def probed(name: str, budget: int) -> ProbeScores:
        return score_probes(STRATEGIES[name], cases, probes, budget)

    @cache
    def scores(name: str, budget: int) -> list[list[Scores]]:
        return [_score_case(case, name, budget) for case in cases]

    def overall(name: str, budget: int) -> Scores:
        return average(cut for case in scores(name, budget) for cut in case)

    if probes:
        print(f"{len(probes)} probes in {len({probe.case for probe in probes})} logs.")
        kept_probes = ((f"{budget:,}", name, *probed(name, budget)) for budget in options.budgets for name in names)
        _table(["budget", "strategy", *(field.replace("_", " ") for field in ProbeScores._fields)], kept_probes)
        print()
    print(f"{sum(len(case.cuts) for case in cases)} cuts in {len(cases)} logs.")
    rows = ((f"{budget:,}", name, *overall(name, budget)) for budget in options.budgets for name in names)
    _table(["budget", "strategy", *_MEASURES], rows)
    if options.by_log:
        columns = [(name, budget) for budget in options.budgets for name in names]
        by_log = ((case.path.stem, *(average(scores(*it)[n]).recall for it in columns)) for n, case in enumerate(cases))
        _table(["recall in", *(f"{name}, {budget:,}" for name, budget in columns)], by_log)
    if options.chats:
        seeds = range(options.chats)
        kept = ((it, *(evidence_kept(way, it, seeds) for way in CHAT_STRATEGIES.values())) for it in LANGUAGES)
        _table(["evidence kept in chats", *CHAT_STRATEGIES], kept)
    if options.plot:
        within = [name for name in names if overall(name, options.budgets[0]).over_budget < 0.5]
        score = probed if probes else overall
        lines = {name: [score(name, budget)[0] for budget in _PLOTTED_BUDGETS] for name in within}
        _plot(lines, "probes kept" if probes else "names recalled", options.plot)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recall", description=__doc__)
    add = parser.add_argument
    add("logs", type=Path, help="a folder of logs in any format that `handoff import` reads")
    add("--probes", type=Path, metavar="FILE", help="a JSON list of questions about these logs, with their evidence")
    add("--budgets", type=_budget, nargs="+", default=[16_000, 4_000], metavar="TOKENS")
    add("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    add("--shortest-history", type=int, default=SHORTEST_HISTORY, metavar="TOKENS", help="before a cut")
    add("--cuts", type=int, default=MOST_CUTS, metavar="N", help="the most in one log")
    add("--chats", type=int, default=2, metavar="N", help="in each language; 0 for none")
    add("--by-log", action="store_true", help="also print each log's recall")
    add("--plot", type=Path, metavar="FILE", help="draw probes, or else recall, against budget, as SVG or PNG")
    return parser


def _budget(text: str) -> int:
    if not text.isdecimal() or int(text) < 1_024:
        raise argparse.ArgumentTypeError("a budget is a whole number of tokens, 1024 or more")
    return int(text)


def _is_installed(name: str) -> bool:
    if package := missing_package(name):
        print(f"passed over {name}: install {package}", file=sys.stderr)
    return not package


def _score_case(case: Case, name: str, budget: int) -> list[Scores]:
    messages, strategy = case.messages, STRATEGIES[name]
    sent = (strategy(messages[: cut.at], messages[cut.at]["content"], budget) for cut in case.cuts)
    return [measure(messages, cut, payload, budget) for cut, payload in zip(case.cuts, sent, strict=True)]


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for row in rows:
        print(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:.2f}' for cell in row)} |", flush=True)


def _plot(recalls: Mapping[str, Sequence[float]], measure: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, values), marker in zip(recalls.items(), "os^vD", strict=False):
        axes.plot(_PLOTTED_BUDGETS, values, marker=marker, label=name)
    axes.set(xscale="log", xlabel="budget (tokens)", ylabel=measure, ylim=(0, 1))
    axes.set_xticks(_PLOTTED_BUDGETS, [f"{budget:,}" for budget in _PLOTTED_BUDGETS])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "recall"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

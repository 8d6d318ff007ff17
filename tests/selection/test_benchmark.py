import json

import pytest

from benchmarks.recall import main
from benchmarks.recall.cases import load_cases
from benchmarks.recall.chats import LANGUAGES, bm25, evidence_kept
from benchmarks.recall.measures import average, measure
from benchmarks.recall.probes import load_probes, score_probes
from benchmarks.recall.strategies import handoff
from tests.selection.threads import agent_thread, assistant, user
from tests.support.needs import shared


def test_a_log_is_cut_where_the_agent_used_earlier_names(tmp_path, capsys):
    names = "load_jobs, save_jobs and job_queue.py"
    report = f"I wrote {names}." + " It went well." * 40  # too long for the room that `recent` has left over
    log = [*agent_thread(assistant(report)), *user("Where was it?"), *assistant(f"In {names}.")]
    (tmp_path / "log.json").write_text(json.dumps(log))
    (tmp_path / "other.json").write_text("not a log")
    evidence = [[["load_jobs", "job_queue.py"]], [["never said"]]]
    probes = [{"case": "log.json", "at": len(log) - 2, "evidence": it} for it in evidence]
    (tmp_path / "probes.txt").write_text(json.dumps(probes))
    options = "--shortest-history 5000 --budgets 2000 --strategies relevant recent --chats 0"
    assert main([str(tmp_path), *options.split(), "--probes", str(tmp_path / "probes.txt")]) == 0
    out, err = capsys.readouterr()
    assert "1 cuts in 1 logs" in out and "| relevant | 1.00 |" in out and "| recent | 0.00 |" in out
    assert "2 probes in 1 logs" in out and "| relevant | 0.50 | 0.00 | 1.00 | 1.00 | 0.00 |" in out
    assert "other.json" in err


def test_a_folder_without_cuts_is_an_error_that_says_what_to_change(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "--shortest-history" in capsys.readouterr().err


@pytest.mark.parametrize("language", LANGUAGES)
def test_long_chats_keep_their_evidence(language):
    kept = evidence_kept(handoff, language, range(2, 3))
    assert kept >= 0.75 and kept > evidence_kept(bm25, language, range(2, 3))


def test_real_logs_keep_their_recall_at_a_small_budget():
    scores = average(
        measure(case.messages, cut, handoff(case.messages[: cut.at], case.messages[cut.at]["content"], 4_000), 4_000)
        for case in load_cases(shared("recall/cases"))
        for cut in case.cuts
    )
    assert scores.recall >= 0.62 and scores.user_kept >= 0.75 and scores.latest_kept >= 0.95
    assert (scores.anchors, scores.in_order, scores.over_budget) == (1, 1, 0)


def test_real_logs_keep_what_the_next_model_needs():
    cases = load_cases(shared("recall/cases"))
    scores = score_probes(handoff, cases, load_probes(shared("recall/probes.json"), cases), 16_000)
    assert scores.probes >= 0.9 and scores.tool_only >= 0.75 and scores.over_budget == 0
    assert scores.answered >= 0.95 and scores.last_whole >= 0.95

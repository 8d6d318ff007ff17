"""Write the database of `tests/importers/test_upgrade.py`: every log that release 0.1.0 misread, as it imported them.

Run it from a checkout of that release, so that the release does the importing:

    cd RELEASE && python THIS_CHECKOUT/scripts/make_import_fixture.py
"""

import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests" / "importers"
ELSEWHERE = [{"role": "user", "content": "Asked elsewhere."}, {"role": "assistant", "content": "Answered elsewhere."}]


def handoff(*arguments: object) -> str:
    command = [sys.executable, "-m", "handoff_service", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        db, elsewhere = Path(folder, "handoff.db"), Path(folder, "elsewhere.json")
        elsewhere.write_text(json.dumps(ELSEWHERE))
        for log in sorted((TESTS / "faults").rglob("*.json*")):
            handoff("import", log, "--db", db, "--project", "alone", "--title", log.name)
            thread = handoff("import", log, "--db", db, "--project", "moved", "--title", log.name)
            handoff("import", elsewhere, "--db", db, "--thread", thread)
        with closing(sqlite3.connect(db)) as connection:
            connection.execute("VACUUM")
        (TESTS / "imported-by-0.1.0.db.gz").write_bytes(gzip.compress(db.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()

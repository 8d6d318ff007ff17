"""The vendored table of model limits, which scripts/refresh_models.py writes.

A window is the advertised one less the output, where the maker keeps those apart. The maker's figure holds, and the
smaller one if the sources disagree. With none, the median of the model's hosts does. To refresh the table, upgrade
`litellm` and `models-dev` and run the script.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from handoff_service.models.names import ModelName

TABLE = files("handoff_service.models") / "data" / "windows.tsv"
HEADER = "model\tsnapshot\thost\twindow\toutput\timages\tpdfs"
_FLAGS = {"yes": True, "no": False, "-": None}


@dataclass(frozen=True, slots=True)
class Listing:
    """One model's limits at one host, from the shipped table.

    `window` is the most input, and None stands for what no source says.
    """

    base: str
    snapshot: str
    host: str
    window: int
    output: int | None
    images: bool | None
    pdfs: bool | None

    def to_line(self) -> str:
        words = {flag: word for word, flag in _FLAGS.items()}
        cells = (self.base, self.snapshot, self.host, self.window, self.output, words[self.images], words[self.pdfs])
        return "\t".join(str(cell or "-") for cell in cells)

    @classmethod
    def from_line(cls, line: str) -> "Listing":
        base, snapshot, host, window, output, images, pdfs = line.split("\t")
        most_output = None if output == "-" else int(output)
        return cls(base, snapshot.strip("-"), host.strip("-"), int(window), most_output, _FLAGS[images], _FLAGS[pdfs])


def find_listing(name: ModelName) -> Listing | None:
    """The line for this snapshot and host. A snapshot that is not listed gets the smallest window of those that are.

    A line that does not say whether the model takes images follows the model's other lines.
    """
    listed = [Listing.from_line(line) for line in _lines_by_model().get(name.base, ())]
    served = [listing for listing in listed if listing.host in ("", name.host)]
    exact = [listing for listing in served if listing.snapshot == name.snapshot]
    found = min(exact or served, key=lambda listing: listing.window, default=None)
    if found and found.images is None and {listing.images for listing in listed} == {None, False}:
        return replace(found, images=False, pdfs=bool(found.pdfs))
    return found


@cache
def _lines_by_model() -> dict[str, list[str]]:
    lines = defaultdict(list)
    for line in TABLE.read_text(encoding="utf-8").splitlines()[1:]:
        lines[line.partition("\t")[0]].append(line)
    return lines

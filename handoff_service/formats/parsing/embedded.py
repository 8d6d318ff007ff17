"""Things that stand inside a text and are not text: a file in base64, and a model's reasoning in tags."""

import re

from handoff_service.core.thread.items import Attachment
from handoff_service.models.media import decoded

SHORTEST_FILE_CHARS = 256
NAME_PREFIX = "embedded-"
THOUGHT_TAGS = ("<think>", "<thinking>")

_OPENINGS = {  # how each kind of file starts in base64
    "iVBORw0KGg": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBERi0": "application/pdf",
}
_DIGIT = "[A-Za-z0-9+/]"
_LINE_END = r"(?:\r?\n|\\n)"
_FILE = re.compile(
    rf"(?:data:[\w/+.-]{{1,40}};base64,)?(?<!{_DIGIT})(?=({'|'.join(_OPENINGS)}))"
    rf"((?:{_DIGIT}{{60,76}}+{_LINE_END}){{4,}}+(?:(?:{_DIGIT}{{4}})*+(?:{_DIGIT}{{2}}==|{_DIGIT}{{3}}=)?(?![\w ]))?"
    rf"|{_DIGIT}{{{SHORTEST_FILE_CHARS},}}+={{0,2}})"
)
_STRIDE = 3
_IN_FILE = bytes(re.fullmatch(rf"{_DIGIT}|[\r\n\\]", chr(code)) is not None for code in range(256))
_SAMPLE_OF_FILE = b"\x01" * (4 * 61 // _STRIDE)  # the shortest is four lines of 60 digits
_THINKING = re.compile(r"\s*<(think|thinking)>")


def without_files(output: str) -> tuple[str, tuple[Attachment, ...]]:
    """A tool's output with a name in the place of each image or PDF, and those files."""
    sample = output[::_STRIDE].encode("ascii", "replace").translate(_IN_FILE)  # quicker than a search for each opening
    if _SAMPLE_OF_FILE not in sample or not any(map(output.__contains__, _OPENINGS)):
        return output, ()
    files: list[Attachment] = []

    def named(found: re.Match[str]) -> str:
        media_type, data = _OPENINGS[found[1]], decoded(found[2].replace("\\n", ""))
        if data.startswith(b"RIFF") and data[8:12] != b"WEBP":
            media_type = "audio/wav" if data[8:12] == b"WAVE" else "application/octet-stream"
        files.append(Attachment(f"{NAME_PREFIX}{len(files) + 1}.{media_type.partition('/')[2]}", media_type, data=data))
        return f"[{files[-1].name}: {media_type} in base64]" + "\n" * found[2].endswith("\n")

    return _FILE.sub(named, output), tuple(files)


def may_open_with_thinking(reply: str) -> bool:
    return "<think" in reply[:40]


def split_thinking(reply: str) -> tuple[str, str]:
    """The reasoning that opens a reply, and the rest. A reply that only talks about the tag has none."""
    opening = _THINKING.match(reply)
    if opening is None:
        return "", reply
    thought, closed, rest = reply[opening.end() :].partition(f"</{opening[1]}>")
    is_block = thought.startswith(("\n", "\r\n"))
    in_a_sentence = rest.startswith((" ", ",", ".")) and (rest.lstrip()[:1].islower() or rest[0] != " ")
    if not is_block and (not closed or in_a_sentence):
        return "", reply
    return thought.strip(), rest.lstrip()

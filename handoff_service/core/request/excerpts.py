"""The parts of a long message that stand for it: its opening, its end, and the options that the user then chose.

Between the marks of what is left out, all words are the message's own, which lets an import prove a handoff.
"""

import re
from collections.abc import Iterator

ELISION = "[…]"

_SENTENCE_END = re.compile(r"(?<!\d)[.!?](?=\s)|[。！？]|\S(?=[ \t\r]*+\n)")
_LEADS_ON = re.compile(r"\s*+(?:#{1,6} .*|\*\*[^*]*+\*\*|.*[:：]\**|```.*|[-|: ]++|[-*+]|\d++[.)])\s*+")
"""A line that says nothing without the next: a heading, a lead-in, a fence, a rule or a bare bullet."""
_TABLE_RULE = re.compile(r"[ \t\r]*+\n *+\|[-: ]++\|")
_FENCE = re.compile(r"^[ \t]*+```", re.MULTILINE)
_OPTION = re.compile(r"^[#* ]{0,8}+(?:(?i:option|step) )?\(?([1-9A-F])(?:[.):]| [—–-])[^\n]{2}", re.MULTILINE)

_NEAR, _FAR = 0.3, 0.7
"""By how much of its length an opening should, and may, differ from what was asked for, to end with a sentence."""
_SHORTEST_SENTENCE = 60
_LONGEST_LINE = 400
_SEARCHED_CHARS = 20_000


def excerpts_of(text: str, head: int, tail: int, options: str = "") -> list[str]:
    """The opening, in about `head` characters, and then the listed `options` and the end, in about `tail` together.

    Words are left out between any two parts. `options` are the numbers or letters of a list's entries.
    """
    text = text.strip()
    spans = [(0, _opening_end(text, 0, head))]
    if tail:
        each = tail // (len(options) + 1)
        starts = _option_starts(text, options)
        spans += [(start, _opening_end(text, start, each)) for start in starts]
        spans.append((_ending_start(text, tail - each * len(starts)), len(text)))
    parts = [_fenced(text, start, end) for start, end in _merged(text, spans)]
    return parts if tail or _is_sentence_end(text, spans[0][1]) or parts[0].endswith("```") else [parts[0] + "…"]


def _opening_end(text: str, start: int, chars: int) -> int:
    """Where about `chars` characters from `start` end: with a sentence if possible, and else with a word."""
    goal, first_line = start + chars, text.find("\n", start)
    near, far = int(chars * _NEAR), int(chars * _FAR)
    if goal >= len(text):
        return len(text)
    least = start + min(chars - near, _SHORTEST_SENTENCE)
    ends = [
        found.end()
        for found in _SENTENCE_END.finditer(text, goal - far, goal + far)
        if (found.end() >= least or 0 <= first_line <= found.end() + 1) and not _leads_on(text, found.end())
    ]
    if ends:
        return min(ends, key=lambda end: abs(end - goal))
    spaces = (text.rfind(" ", goal - near, goal), text.find(" ", goal, goal + far))
    end = next((space for space in spaces if space > 0), goal)
    line_start = text.rfind("\n", start, end)
    return line_start if line_start > start and _leads_on(text, end) else end


def _ending_start(text: str, chars: int) -> int:
    """Where about the last `chars` characters start: with a sentence if possible, and else with a word."""
    goal = max(len(text) - chars, 0)
    ends = _SENTENCE_END.finditer(text, max(goal - int(chars * _NEAR), 0), goal + int(chars * _FAR))
    start = min((found.end() for found in ends), key=lambda end: abs(end - goal), default=None)
    return max(text.find(" ", goal, goal + chars // 2), goal) if start is None else start


def _option_starts(text: str, options: str) -> list[int]:
    """Where each option is listed. Of several lists, the last is the one that a reply refers to."""
    listed = _OPTION.finditer(text, max(len(text) - _SEARCHED_CHARS, 0)) if options else ()
    return sorted({found[1]: found.start() for found in listed if found[1] in options}.values())


def _leads_on(text: str, end: int) -> bool:
    line = text[max(end - _LONGEST_LINE, 0) : end].rpartition("\n")[2]
    return bool(_LEADS_ON.fullmatch(line) or _TABLE_RULE.match(text, end))


def _is_sentence_end(text: str, end: int) -> bool:
    return end == len(text) or bool(_SENTENCE_END.match(text, end - 1))


def _merged(text: str, spans: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """`spans` in order, with those that overlap or have only white space between them as one."""
    (start, end), *others = sorted(spans)
    for following, last in others:
        if text[end:following].strip():
            yield start, end
            start = following
        end = max(end, last)
    yield start, end


def _fenced(text: str, start: int, end: int) -> str:
    """An open code block would swallow the labels that follow it. A part that starts inside one starts after it."""
    if len(_FENCE.findall(text, 0, start)) % 2 and (closing := _FENCE.search(text, start, end)):
        after = text[closing.end() : end]
        part = after if after.strip() else text[start : closing.start()]
    else:
        part = text[start:end]
    return f"{part.strip()}\n{ELISION}\n```" if len(_FENCE.findall(part)) % 2 else part.strip()

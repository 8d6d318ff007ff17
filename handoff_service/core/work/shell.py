"""A rough reading of shell scripts: enough to tell which programs they run, and on which files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SCRIPT_CHARS = 4_000
_MOST_COMMANDS = 40

_HEREDOC = re.compile(r"""<<-? ?['"]?(\w{1,40})['"]?([^\n]*+)\n(?:.*?\n[ \t]*+\1\b|.*)""", re.DOTALL)
_TOKEN = re.compile(
    r"""(?<!\S)\#[^\n]*+|&&|\|\||[;|\n()]|\d?>&\d|&?\d?>>?"""
    r"""|(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\$\([^()]*+\)|\\.|[^\s;|&()>"'\\])++""",
    re.DOTALL,
)
_ENDS = frozenset({"&&", "||", ";", "|", "\n", "(", ")"})
_PREFIXES = frozenset({"env", "sudo", "time", "nice", "nohup", "timeout", "exec", "do", "then", "else", "if", "!", "{"})
_SETTING = re.compile(r"\w+=|\d+[smh]?$")
_SUBCOMMAND = re.compile(r"[a-z][\w:-]{0,30}")
_RUNNERS = frozenset({"run", "exec", "-m", "compose", "pr", "issue", "mod", "tool", "pip"})
_INTERPRETERS = frozenset({"python", "python3", "node", "bash", "sh", "ruby", "tsx", "perl", "php"})
_GIT_OPTIONS = frozenset({"-C", "-c"})


class Command(NamedTuple):
    """One simple command of a script.

    `folder` is where an earlier `cd` went, `targets` are its redirections as `>` or `>>` and a file, and a `filter`
    reads the output of the command before it.
    """

    program: str
    arguments: list[str]
    folder: str
    targets: list[tuple[str, str]]
    filter: bool

    @property
    def operands(self) -> list[str]:
        return [word for word in self.arguments if not word.startswith("-")]

    @property
    def name(self) -> str:
        """The program with its subcommand or script, such as `npm run test`. It is the same from run to run."""
        words = [self.program]
        for word in self.arguments[:3]:
            is_script = words[-1] in _INTERPRETERS and not word.startswith("-")
            if is_script or word in _RUNNERS or _SUBCOMMAND.fullmatch(word):
                words.append(word)
            if word not in _RUNNERS:
                break
        return " ".join(words)

    def path(self, word: str) -> str:
        if self.folder and not word.startswith(("/", "~", "$")):
            return f"{self.folder.rstrip('/')}/{word.removeprefix('./')}"
        return word.removeprefix("./")


def without_heredocs(script: str) -> str:
    """The start of `script`, with the body of each here-document left out."""
    script = script[:_SCRIPT_CHARS]
    return _HEREDOC.sub(r"<<…\2", script) if "<<" in script else script


def commands_of(script: str) -> Iterator[Command]:
    """The simple commands of `script` in order, without `cd`, settings of variables and prefixes such as `sudo`."""
    words: list[str] = []
    targets: list[tuple[str, str]] = []
    folder, before, previous, left = "", "", "", _MOST_COMMANDS
    for token in [*_TOKEN.findall(without_heredocs(script).replace("\\\n", " ")), ";"]:
        if token not in _ENDS:
            if previous in (">", ">>"):
                targets.append((previous, _unquoted(token)))
            elif previous[-1:] == ">" or token[0] == "#" or token[-1] == ">" or token[-3:-1] == ">&":
                pass
            elif words or not (token in _PREFIXES or _SETTING.match(token)):
                words.append(_unquoted(token))
        elif words:
            command = Command(words[0].rpartition("/")[2], _arguments(words), folder, targets, before == "|")
            if command.program == "cd":
                folder = command.path(words[1]) if words[1:] else ""
            else:
                yield command
            words, targets, before, left = [], [], token, left - 1
            if not left:
                return
        previous = token


def _arguments(words: list[str]) -> list[str]:
    start = 1
    while words[0] == "git" and start < len(words) and words[start].startswith("-"):
        start += 2 if words[start] in _GIT_OPTIONS else 1
    return words[start:]


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "'\"" and word[-1] == word[0] else word

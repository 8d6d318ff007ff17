"""The rules that say what a secret looks like: Betterleaks' for known providers, and ours for the general shapes."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True, slots=True)
class Rule:
    """One kind of secret, as an RE2 pattern. It is tried on texts with one of its `keywords`, or on all without any.

    The secret is the pattern's `group`, or else the first that matched, or else the whole match. It does not count
    below `least_entropy` bits a character, if it matches `unless`, or with `not_words` if it reads as words.
    """

    kind: str
    pattern: str
    keywords: tuple[str, ...] = ()
    group: int = 0
    least_entropy: float = 0.0
    not_words: bool = False
    unless: str = ""


_GIVEN = r"""(?: {0,7}["'])?[ \t]*(?::=|=>|=|:)[ \t]*"""
_STRONG_NAMES = r"(?:api|access|secret|private|signing|encryption|master|license|account)[_.-]?key|secret|credentials?"
_PASSWORD = r"(?:pass(?:word|wd|phrase)|_pwd|_pass)"
_CODE = r"^[A-Za-z_$][\w$]*(?:[.(\[]|->|::)[A-Za-z_$.()\[\]]*$|^[^0-9]{0,23}$"
_STOCK_PASSWORD = r"(?i)^(?:pass(?:word)?|secret|pwd?|test|user|string|changeme|none|null|true|false|required)$"

_GENERAL = (
    Rule("anthropic-token", r"\b(sk-ant-[a-z]{2,8}\d\d-[\w-]{20,})", ("sk-ant-",), least_entropy=3.5),
    Rule("api-key", r"\b(sk-[\w-]{30,})", ("sk-",), least_entropy=3.5, not_words=True),
    Rule("google-oauth-token", r"\b(ya29\.[\w.-]{30,}[\w-]|1//0[\w-]{40,})", ("ya29.", "1//0"), least_entropy=3.5),
    Rule("google-client-secret", r"\b(GOCSPX-[\w-]{28})", ("gocspx-",), least_entropy=3.5),
    Rule("webhook-secret", r"\b(whsec_[A-Za-z0-9+/]{24,}=*)", ("whsec_",), least_entropy=3.5),
    Rule("telegram-bot-token", r"(?:\b|bot)(\d{8,10}:AA[\w-]{33})", (":aa",), least_entropy=3.5),
    Rule("discord-webhook", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{40,})", ("/webhooks/",), least_entropy=3.5),
    Rule("handoff-key", r"\b(h(?:k|rt)_[\w-]{43})", ("hk_", "hrt_"), least_entropy=3.5, not_words=True),
    Rule(
        "private-key",  # one that was cut short, as by `head`
        r"-----BEGIN[ A-Z0-9]{0,40}PRIVATE KEY(?: BLOCK)?-----(?:[\s\d→]{1,12}[A-Za-z0-9+/=]{40,})+",
        ("private key",),
    ),
    Rule(
        "url-password",
        r"""\b[a-zA-Z][a-zA-Z0-9+.-]{1,30}://[^\s:/@"'`]{0,128}:([^\s/"'`]{3,256})@[\w\[]""",
        ("://",),
        unless=_STOCK_PASSWORD,
    ),
    Rule(
        "bearer-token", r"(?i)\bbearer[ \t]+([\w.~+/-]{15,}[\w~+/-]=*)", ("bearer",), least_entropy=3.0, not_words=True
    ),
    Rule("basic-auth", rf"""(?i)authorization{_GIVEN}["']?basic[ \t]+([a-z0-9+/]{{12,}}=*)""", ("basic",)),
    Rule(
        "password",  # in an environment file or a connection string, or quoted
        rf"""(?:[A-Z_]*(?:PASS(?:WORD|WD|PHRASE)|_PWD|_PASS)|(?:[;?&]|--)(?i:password|pwd))=([^\s"'`;&]{{6,200}})"""
        rf"""|(?i:{_PASSWORD}){_GIVEN}(?:"([^\s"]{{6,200}}) {{0,7}}"|'([^\s']{{6,200}})')"""
        r"""|PASS(?:WORD|PHRASE)=(?:"([^"\n$]{6,200})"|'([^'\n]{6,200})')""",
        ("pass", "pwd"),
        unless=_STOCK_PASSWORD,
    ),
    Rule(
        "password",
        rf"""(?i){_PASSWORD}(?:{_GIVEN}|[ ]is:?[ ])[`"']?([^\s"'`;,]{{7,200}}[^\s"'`;,.)}}])""",
        ("pass", "pwd"),
        unless=rf"{_CODE}|^[^0-9]*$",
    ),
    Rule(
        "password",  # after an option, in SQL, in XML or in a .netrc
        r"""(?:--pass(?:word)? +|\b(?:mysql\w*|mariadb|sshpass)\b[^\n|;&]{0,200} -p ?|\blogin +\S+\s+password +"""
        r"""|curl\b[^\n]{0,200} (?:-u|--user) +["']?[^\s:]{1,64}:)["']?([^\s"'`;-][^\s"'`;]{5,200})"""
        r"""|(?i:identified by|(?:with|encrypted) password) +'([^'\n]{6,200})'|<(?i:password)>([^<\s]{6,200})</""",
        ("pass", "mysql", "mariadb", "identified by", "curl"),
        unless=rf"{_STOCK_PASSWORD}|^[a-z]*$",
    ),
    Rule(
        "secret",  # in an environment file, where any character may be part of it
        r"""(?:SECRET|SECRET_KEY|API_?KEY|ACCESS_KEY)(?:=([^\s"'`;]{12,500})| ?= ?["']([^\s"']{12,500}) {0,7}["'])""",
        ("secret", "key"),
        least_entropy=3.0,
        unless=r"^[A-Z_]*$|^[A-Za-z_.]*[(\[]|^[a-z]+\.[\w.]*,?$",
    ),
    Rule(
        "cookie",
        r"(?i)\bcookie:[^\n]{0,500}?\b(?:session|sid|auth|token)[\w.-]{0,20}=([\w.%+/-]{20,}=*)",
        ("cookie:",),
        least_entropy=3.0,
    ),
    Rule(
        "secret",
        rf"""(?i)(?:{_STRONG_NAMES})(?:_base)?(?:{_GIVEN}|[ ]is:?[ ])[`"']?([\w.~+/-]{{11,}}[\w~+/-]=*)""",
        ("key", "secret", "credential"),
        least_entropy=3.0,
        not_words=True,
        unless=_CODE,
    ),
    Rule(
        "token",  # a weaker name, so a hash or an id after it stays
        rf"""(?:(?i:token|auth)|_KEY)(?:{_GIVEN}|[ ]is:?[ ])[`"']?([\w.~+/-]{{15,}}[\w~+/-]=*)""",
        ("token", "auth", "_key"),
        least_entropy=3.5,
        not_words=True,
        unless=rf"{_CODE}|^[0-9a-fA-F-]+$",
    ),
    Rule(
        "token",
        rf"""(?:_TOKEN|(?i:(?:access|auth|api|refresh|session)[_-]?token)){_GIVEN}["']?([0-9a-fA-F-]{{32,}})\b""",
        ("token",),
        least_entropy=3.0,
    ),
)


@cache
def default_rules() -> tuple[Rule, ...]:
    """Most telling first: where two find the same secret, the earlier one names its kind."""
    lines = (files("handoff_service.redaction") / "betterleaks.jsonl").read_text(encoding="utf-8").splitlines()
    known = [Rule(**rule | {"keywords": tuple(rule["keywords"])}) for rule in map(json.loads, lines)]
    known.sort(key=lambda rule: rule.pattern.startswith("(?i"))  # those go by a name near the secret, not by its shape
    return (*known, *_GENERAL)

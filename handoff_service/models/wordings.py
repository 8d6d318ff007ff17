"""How providers word their errors, as patterns over lower-case text with quotes and underscores made spaces.

Every gap is bounded, so no text can make a pattern slow.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


def _first_of(*patterns: str) -> tuple[re.Pattern[str], ...]:
    return tuple(re.compile(pattern) for pattern in patterns)


_NEAR = r"(?:[^.]|\.(?=\S)){0,90}?"  # Within one sentence.
_ANY_NUMBER = r"\d{1,12}"
_NUMBER = r"(?<![\w.-])(?<!\bby )([1-9]\d{1,11})(?![\da-z]|\.\d| (?:characters|chars|bytes))"
_WINDOW = (
    r"(?:context[ -](?:window|length|size|limit)|(?:model|max|maximum|available) context|n ctx|num ctx"
    r"|max(?:imum)? (?:model|seq|sequence) len(?:gth)?|token window)"
)
_INPUT = r"\b(?:prompts?|inputs?|context|conversation|history|messages?|query|tokens)\b"
_EXCEEDS = (
    r"(?:exceed|too (?:long|large|big|many)|(?:longer|larger|greater|more|bigger) than|overflow|surpass"
    r"|\b(?:over|above|beyond) (?:the |max|limit)|(?:not|n t) fit)"
)
_OUTPUT_LIMIT = r"max(?:imum)? (?:new |output |completion )?tokens(?: to sample)?"

CERTAIN_OVERFLOW = _any_of(
    r"context (?:length|window|size|limit) (?:is |was |has been )?exceeded",
    r"exceed context size|context (?:window )?(?:overflow|exceeded)",
    r"prompt (?:is )?too long",
    rf"maximum (?:context|prompt) length is {_ANY_NUMBER}",
    r"max tokens must be at least 1, got -\d",  # vLLM, after it takes the prompt from the window.
)

LIKELY_OVERFLOW = _any_of(
    rf"{_EXCEEDS}{_NEAR}{_WINDOW}",
    rf"{_WINDOW}{_NEAR}(?:{_EXCEEDS}|\bfull\b|reached|exhausted|too small|not enough)",
    rf"(?:reached|hit|out of room in|filled){_NEAR}{_WINDOW}",
    r"context the overflows|out of context",
    rf"{_INPUT}{_NEAR}too (?:long|large|big)",
    rf"\btokens?\b{_NEAR}{_EXCEEDS}{_NEAR}(?:limit|max|allowed)",
    rf"{_EXCEEDS}{_NEAR}(?:tokens? limit|(?:\d|input|prompt|message|of) tokens|(?:input|prompt) length)",
    rf"(?:input|prompt|tokens?) (?:length|size){_NEAR}(?:{_EXCEEDS}|should be|must be)",
    rf"{_INPUT}{_NEAR}{_EXCEEDS}{_NEAR}(?:max(?:imum)?|model)(?: s)? (?:\w+ )?(?:length|tokens|capacity)",
    rf"(?:inputs?|prompt|total) tokens{_NEAR}(?:must|should|cannot|can not) (?:be|not|exceed)",
    rf"(?:inputs?|prompt) must have (?:less|fewer) than {_ANY_NUMBER} tokens",
    r"too many (?:\w+ ){0,2}tokens|tokens? limit (?:exceeded|reached)",
    rf"too large{_NEAR}\. max size: {_ANY_NUMBER} tokens",
    r"reduce the length of the (?:messages|prompt|input)",
    r"n keep.{0,20}>=.{0,10}n ctx",
    r"(?:上下文|输入|提示词|prompt|tokens?).{0,30}(?:超过|超出|超长|过长|超限)",
    r"(?:超过|超出).{0,20}(?:上下文|最大长度|token)",
)

RATE_LIMIT = _any_of(
    r"rate[ -]?limit|too many (?:concurrent )?requests|throttl|quota|resource (?:has been )?exhausted",
    r"\bper[ -](?:second|min|minute|hour|day|week|month)\b|tokens/min|\b[io]?[tr]p[mdh]\b",
    r"\b(?:hourly|daily|weekly|monthly|usage|spending|spend) (?:\w+ )?limit|please wait before|enqueued token",
    r"too many tokens.{0,20}(?:wait|again later)",
    r"限流|频率|速率|配额|额度",
)

NO_CREDIT = _any_of(
    r"(?:credits?|balance|funds) (?:\w+ ){0,3}(?:too low|exhausted|depleted|insufficient|used up|run out|negative)",
    r"(?:insufficient|out of|not enough|no|more|add|purchase|buy|all available) (?:\w+ )?(?:credits?|balance|funds)\b",
    r"payment (?:is )?required|billing (?:hard limit|error|(?:is )?(?:not active|not enabled|disabled))|arrearage",
    r"budget (?:has been )?exceeded|exceeded (?:\w+ )?budget|(?:credit|key) limit (?:exceeded|reached)",
    r"余额不足|欠费",
)

OUTAGE = _any_of(
    r"overload|(?:at|over|no|out of|insufficient) capacity|capacity (?:exceeded|exhausted)",
    r"high (?:demand|traffic|load)|(?:cannot|not|unable to|failed to) connect",
    r"(?:service|server|model|temporarily|currently) (?:is )?(?:unavailable|busy|not ready)|status\W{1,4}unavailable",
    r"internal (?:server|error)|server (?:had an )?error|bad gateway|gateway time|no healthy|no deployments available",
    r"connect(?:ion)? ?(?:error|refused|reset|closed|failed|aborted|timeout)",
    r"timed out|timeout ?(?:error|exception)|read timeout|deadline exceeded|server disconnected|remote protocol error",
    r"econn(?:refused|reset)|etimedout|enotfound|socket hang up|fetch failed|loading model",
    r"繁忙|过载|负载",
)

# An HTTP status that is only in the text.
STATUSES = _first_of(r"(?:^|\b(?:error|code|status|http(?:/[\d.]{1,3})?)[ :=(]{1,4})([45]\d\d)(?!\w|\.\d| tokens)")

# Limits that fewer input tokens would not meet: on output, money, bytes, one field, or the number of something.
OTHER_LIMIT = _any_of(
    rf"(?<!\+ )(?<!and )(?<!plus )\b{_OUTPUT_LIMIT}[ :=(]{{0,4}}(?:{_ANY_NUMBER}\)? )?"
    r"(?:>|is too|too|must|cannot|should|exceeds|is greater|is not|value of|you requested)",
    r"(?:output|completion|response) (?:tokens? )?(?:limit|maximum|exceed)|number of output tokens for",
    r"credits|billing|balance|afford",
    r"\d ?(?:bytes|[kmg]i?b)\b|(?:entity|payload) too large|payload size",
    r"(?:string|array|name|id|description|url|uri|header) (?:is )?too long",
    r"\b(?:image|file|pdf|audio|video|schema)s? (?:(?!and )\w+ ){0,2}(?:exceed|too )|too many (?:images|tools|files)",
    r"deadline exceeded|timed out|took too long|out of memory|kv cache",
    r"\b(?:thinking|reasoning)[ .]budget|budget tokens",
)

_ARGUMENTS = r"(?:(?:tool|function)[ -]?(?:call|use)s?|\barguments\b|tool (?:input|args|parameters?)|input for tool)"
_NOT_JSON = (
    r"(?:(?:invalid|malformed|incomplete|valid|parse|parsing|decode)[^.]{0,40}json|json (?:\w+ )?(?:pars|decod)"
    r"|unterminated|unexpected (?:end|eof)|eof while|truncated|cut off|missing closing)"
)
BROKEN_ARGUMENTS = _any_of(
    rf"{_ARGUMENTS}.{{0,120}}?{_NOT_JSON}",
    rf"{_NOT_JSON}.{{0,60}}?{_ARGUMENTS}",
    r"(?:(?:failed|unable) to parse|error parsing|could not parse) (?:the )?(?:tool|function)|malformed function call",
)

_IS = r"(?: (?:is|of|only|was|set|to|at|just|tokens?|limit|length|allowed|about|approximately|least)\b|[ :=(\[~]){1,8}"
_NOT_OUTPUT = r"(?! (?:output|completion|max new|tokens? (?:in|for) the (?:completion|output)))"

# The first pattern that matches gives the limit.
LIMITS = _first_of(
    rf"\bn ctx{_IS}{_NUMBER}",
    rf"\d\)?(?: tokens)? >=? {_NUMBER}(?! -)",
    rf"{_WINDOW}(?: (?:of|for) (?:this|the) model)?{_IS}{_NUMBER}",
    rf"(?:must|should) (?:be|have) (?:<=?|at most|(?:less|fewer) than(?: or equal to)?) {_NUMBER}",
    rf"(?:should|must) be (?:in )?[\[(]\d, ?{_NUMBER}",
    rf"\b(?:limit|allowed|supports?|handles?|accepts?|up to|at most){_IS}{_NUMBER}",
    rf"{_NUMBER}[ -](?:tokens? )?(?:maximum|max\b(?! new)|limit|context)",
    rf"\b(?:limit|maximum|max)\b(?! (?:new|output|completion))[a-z ]{{0,45}}?{_IS}{_NUMBER}",
    rf"(?:exceeds?|exceeded|than) (?:the )?{_NUMBER}",
)

# The first pattern that matches gives the size of the request.
COUNTS = _first_of(
    rf"\b(?:n prompt tokens|n keep){_IS}{_NUMBER}",
    rf"\b(?<!maximum )(?<!max )total(?: number)?(?! (?:tokens? )?limit){_IS}{_NUMBER}",
    rf"{_NUMBER}(?: \+ {_ANY_NUMBER})?(?: tokens)? > {_ANY_NUMBER}\b(?! -)",
    r"\b(?:requested|resulted in|contains?|has|have|given|got|received|found|sent|passed|first|current|actual|used)"
    rf"{_IS}{_NUMBER}{_NOT_OUTPUT}",
)

# Failing those, any amount of text that is not the limit.
AMOUNTS = _first_of(
    rf"\b(?<!output )(?<!completion )(?<!max )(?<!new )(?:inputs?|prompt|messages|tokens?|length|count|long|ids)"
    rf"{_IS}{_NUMBER}{_NOT_OUTPUT}",
    rf"{_NUMBER}{_NOT_OUTPUT} (?:input |prompt )?tokens",
    rf"input and [a-z ]{{0,20}}tokens{_IS}{_NUMBER}",
)

ABOUT_TOKENS = _any_of(r"\btokens\b|token count|\b(?:input|prompt|context) (?:length|size|window)")

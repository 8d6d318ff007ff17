"""Model ids as people write them, reduced to one spelling.

Dates, Vertex paths, Bedrock ARNs, `-latest`, fine-tunes, Ollama tags and GGUF file names are all understood. A suffix
such as `-16k` or `-32768` gives the window of a model that is not listed.
"""

import re
from dataclasses import dataclass

LONGEST_ID = 512

# Services that run other makers' models, sometimes with a smaller window, and other spellings of each.
_HOST_SPELLINGS = {
    "azure": "azure-ai azure-openai azure-cognitive-services",
    "bedrock": "amazon-bedrock bedrock-converse arn",
    "cerebras": "",
    "cloudflare": "cloudflare-workers-ai @cf",
    "copilot": "github-copilot",
    "databricks": "",
    "deepinfra": "",
    "fireworks": "fireworks-ai accounts",
    "github": "github-models",
    "groq": "",
    "huggingface": "",
    "lmstudio": "lm-studio",
    "nebius": "",
    "novita": "novita-ai",
    "ollama": "ollama-chat",
    "openrouter": "",
    "sambanova": "",
    "together": "together-ai togetherai",
    "vercel": "vercel-ai-gateway",
    "vertex": "vertex-ai google-vertex google-vertex-anthropic google-vertexai projects publishers",
}
_HOSTS = {spelling: host for host, others in _HOST_SPELLINGS.items() for spelling in (host, *others.split())}

_STATED_WINDOW = re.compile(r"(?:\[|(?<=:\d):)(\d{1,4})([km])\]?$")
_WINDOW_SUFFIX = re.compile(r"-(?:([1-9]\d{0,2})k|(4096|8192|16384|32768|65536|131072))$")
_COLON_PREFIX = re.compile(
    r"(openai(?:-chat|-responses)?|anthropic|google[a-z_-]*|gemini|mistral(?:ai)?|deepseek|xai|cohere|"
    + "|".join(spelling.replace("-", "[-_]") for spelling in _HOSTS)
    + r"):(?!latest|instruct|text)(?=[a-z])"
)
_BEDROCK_VENDOR = re.compile(
    r"(?:[a-z-]{2,6}\.)?(ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshot|moonshotai"
    r"|nvidia|openai|qwen|writer|xai|zai)\.(?!gguf)(?=[a-z])"
)
_BEDROCK_REVISION = re.compile(r"-(?:v\d(?::\d)?|\d:\d)$")

# Applied in order, to an id that is already in lower case with dashes between its words.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # How the weights are packed, and how a router is to call them.
        (r"-(?:ud-)?(?:i?q\d(?:-(?:[01klms]|xs|xxs|xl|nl))*|b?f(?:p)?(?:8|16|32)|mxfp4|int[48]|[48]bit)(?=-|$)", ""),
        (r"-(?:gguf|awq|gptq|mlx|qat|\d{5}-of-\d{5}|latest|default|maas)(?=-|$)", ""),
        (r"(?<=\db)-(?:instruct|it|chat)(?=-|$)", ""),
        (r"^((?:gpt-[5-9]|o\d).*)-(?:minimal|low|medium|high|xhigh)$", r"\1"),
        (r"^meta-(?=llama)", ""),
        (r"^(llama|gemma|qwen|phi|gpt)-?v?(?=\d)", r"\1-"),
        (r"^(?=(?:opus|sonnet|haiku)-\d)", "claude-"),
        (r"^claude-(\d(?:-\d)?)-(opus|sonnet|haiku)", r"claude-\2-\1"),
        (r"^(claude-[a-z]+-\d)-0(?=-|$)", r"\1"),
        (r"^(claude-[a-z]+-\d(?:-\d)?)-v\d(?=-|$)", r"\1"),
    )
]
_DATE = r"(?:20\d\d-?\d\d-?\d\d|\d\d-20\d\d|[01]\d-\d\d|(?:[01]\d[0-3]\d|2[3-9][01]\d)|00\d)"
_SNAPSHOT = re.compile(rf"-((?:preview|exp)(?:-{_DATE})?|{_DATE})$")
_ROUTING_TAG = re.compile(r":(?:free|nitro|floor|online|beta|exacto|thinking|cloud|[a-z]*content|[a-z]*predict)$")


@dataclass(frozen=True, slots=True)
class ModelName:
    """A model id taken apart, in one spelling for all hosts.

    `base` names the model, and the rest is empty or zero where the id does not say. `snapshot` is a date or a preview's
    label, `fine_tune` a customer's suffix, and `stated_window` a window that the id itself gives, such as `[1m]`.
    """

    base: str
    snapshot: str = ""
    host: str = ""
    fine_tune: str = ""
    stated_window: int = 0


def host_named(word: str) -> str:
    """The one spelling of the host that `word` names, or nothing."""
    return _HOSTS.get(word.replace("_", "-"), "")


def window_in(base: str) -> int | None:
    """The window that a name such as `gpt-35-turbo-16k` or `mixtral-8x7b-32768` ends on."""
    found = _WINDOW_SUFFIX.search(base)
    return found and (int(found[1]) * 1_000 if found[1] else int(found[2]))


def parse_name(model: str) -> ModelName:
    text = model.strip()[-LONGEST_ID:].lower().replace("\\", "/")
    stated_window = 0
    if stated := _STATED_WINDOW.search(text):
        stated_window = int(stated[1]) * (1_000 if stated[2] == "k" else 1_000_000)
        text = text[: stated.start()]
    if prefix := _COLON_PREFIX.match(text):
        text = f"{prefix[1]}/{text[prefix.end() :]}"
    *folders, text = text.rstrip("/").split("/")
    host = host_named(folders[0]) if folders else ""

    fine_tune = ""
    if text.startswith("ft:"):
        text, _, fine_tune = text.removeprefix("ft:").partition(":")
    elif ".ft-" in text:
        text, _, fine_tune = text.partition(".ft-")
    elif vendor := _BEDROCK_VENDOR.match(text):
        host = host or "bedrock"
        text = _bedrock_model(vendor[1], text[vendor.end() :])
    elif "@" in text:
        host = host or "vertex"

    text = "-".join(re.findall(r"[^\W_]+", _ROUTING_TAG.sub("", text)))
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if snapshot := _SNAPSHOT.search(text):
        return ModelName(text[: snapshot.start()], snapshot[1].replace("-", ""), host, fine_tune, stated_window)
    return ModelName(text, "", host, fine_tune, stated_window)


def _bedrock_model(vendor: str, rest: str) -> str:
    if vendor == "deepseek" and not rest.startswith(vendor):
        rest = f"{vendor}-{rest}"
    model = _BEDROCK_REVISION.sub("", rest)
    return model if "-" in model else rest  # In `claude-v2`, the revision is the model.

"""Secrets of many kinds, made up anew for each test, each in the kind of line that it is usually met in."""

import base64
import json
import random
import string
from typing import NamedTuple

LETTERS = string.ascii_letters + string.digits
URL_SAFE = LETTERS + "-_"
BASE64 = LETTERS + "+/"
HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + "234567"


class Planted(NamedTuple):
    """`line` holds the secret `value`."""

    kind: str
    value: str
    line: str

    def shows_in(self, text):
        """Whether any 12 characters in a row of its random part are in `text`."""
        tail = max(self.value.split("\n"), key=len)[-24:]
        return any(tail[start : start + 12] in text for start in range(max(len(tail) - 11, 1)))


def made_up_secrets(seed=0):
    rng = random.Random(seed)

    def some(count, alphabet=LETTERS):
        return "".join(rng.choices(alphabet, k=count))

    def digits(count):
        return some(count, "123456789")

    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    def pem(name):
        body = "\n".join(some(64, BASE64) for _ in range(6))
        return f"-----BEGIN {name} KEY-----\n{body}\n-----END {name} KEY-----"

    def password():
        return f"{some(7)}{digits(2)}{some(6)}"

    bare, named = "it is {}, I think", "export SETTING={}"
    kinds = {
        "anthropic-key": (f"sk-ant-api03-{some(93, URL_SAFE)}AA", bare),
        "anthropic-oauth": (f"sk-ant-oat01-{some(95, URL_SAFE)}", bare),
        "openai-project": (f"sk-proj-{some(74, URL_SAFE)}T3Blbk{'FJ'}{some(74, URL_SAFE)}", named),
        "openai-legacy": (f"sk-{some(48)}", bare),
        "openrouter": (f"sk-or-v1-{some(64, HEX)}", bare),
        "groq": (f"gsk_{some(52)}", bare),
        "xai": (f"xai-{some(80)}", bare),
        "huggingface": (f"hf_{some(34, string.ascii_letters)}", bare),
        "google": (f"AIza{some(35, URL_SAFE)}", "https://maps.example/api?key={}&q=1"),
        "google-oauth": (f"ya29.{some(120, URL_SAFE)}", bare),
        "google-client": (f"GOCSPX-{some(28, URL_SAFE)}", bare),
        "aws-id": (f"AKIA{some(16, UPPER)}", bare),
        "aws-secret": (some(40, BASE64), "aws_secret_access_key = {}"),
        "azure-storage": (some(86, BASE64) + "==", "AccountName=shop;AccountKey={};EndpointSuffix=core.windows.net"),
        "github": (f"ghp_{some(36)}", bare),
        "github-oauth": (f"gho_{some(36)}", "https://{}@github.com/shop/shop.git"),
        "github-fine": (f"github_pat_{some(22)}_{some(59)}", bare),
        "gitlab": (f"glpat-{some(20)}", bare),
        "slack-bot": (f"xoxb-{digits(12)}-{digits(13)}-{some(24)}", bare),
        "slack-hook": (f"https://hooks.slack.com/services/T{some(10, UPPER)}/B{some(10, UPPER)}/{some(24)}", bare),
        "stripe": (f"sk_live_{some(40)}", bare),
        "stripe-hook": (f"whsec_{some(32)}", bare),
        "sendgrid": (f"SG.{some(22, URL_SAFE)}.{some(43, URL_SAFE)}", bare),
        "twilio": (some(32, HEX), "TWILIO_AUTH_TOKEN={}"),
        "npm": (f"npm_{some(36)}", "//registry.example/:_authToken={}"),
        "pypi": (f"pypi-AgEIcHlwaS5vcmc{some(90, URL_SAFE)}", bare),
        "docker": (f"dckr_pat_{some(27)}", bare),
        "digitalocean": (f"dop_v1_{some(64, HEX)}", bare),
        "shopify": (f"shpat_{some(32, HEX)}", bare),
        "databricks": (f"dapi{some(32, HEX)}", bare),
        "linear": (f"lin_api_{some(40)}", bare),
        "vault": (f"hvs.{some(95, URL_SAFE)}", bare),
        "telegram": (f"{digits(10)}:AA{some(33, URL_SAFE)}", "https://api.telegram.org/bot{}/getMe"),
        "handoff": (f"hk_{some(43, URL_SAFE)}", bare),
        "jwt": (f"{encoded({'alg': 'HS256'})}.{encoded({'sub': some(12)})}.{some(43, URL_SAFE)}", bare),
        "rsa": (pem("RSA PRIVATE"), "{}"),
        "openssh": (pem("OPENSSH PRIVATE"), "{}"),
        "postgres-url": (password(), "DATABASE_URL=postgres://shop:{}@db.internal:5432/shop"),
        "redis-url": (password(), "redis://:{}@cache:6379/0"),
        "bearer": (some(40), "curl -H 'Authorization: Bearer {}' https://api.example"),
        "bearer-hex": (some(40, HEX), "Bearer {}"),
        "basic": (base64.b64encode(f"ana:{password()}".encode()).decode(), "Authorization: Basic {}"),
        "env-password": (password() + "!", "DB_PASSWORD={}"),
        "yaml-password": (password(), "  password: {}"),
        "json-secret": (some(32), '{{"client_secret": "{}"}}'),
        "api-header": (some(32, HEX), "x-api-key: {}"),
        "django": (some(25) + "!(%@" + some(21), "SECRET_KEY = '{}'"),
        "curl-user": (password(), "curl -u ana:{} https://api.example"),
        "mysql": (password(), "mysql -u root -p{} shop"),
        "flag": (password(), "deploy --password {} --yes"),
    }
    return [Planted(kind, value, line.format(value)) for kind, (value, line) in kinds.items()]


def leaked(planted, text):
    return [secret.kind for secret in planted if secret.shows_in(text)]

"""Where alerts go, and how they are signed. Both come only from the environment."""

import hmac
import logging
import os
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from velocheck_rules import RuleSet

log = logging.getLogger("velocheck.webhook")

URL, SECRET = "VELOCHECK_WEBHOOK_URL", "VELOCHECK_WEBHOOK_SECRET"


class WebhookError(Exception):
    """The message names the variable, and never quotes it."""


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)  # Its path is often a secret too.
    key: bytes | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> "Endpoint | None":
        url, secret = (os.environ.get(name, "").strip() for name in (URL, SECRET))
        return cls(_checked(url), _key(secret) if secret else None) if url else None

    def headers(self, message_id: str, second: int, body: bytes) -> dict[str, str]:
        """Those of the Standard Webhooks specification."""
        headers = {"content-type": "application/json", "webhook-id": message_id, "webhook-timestamp": str(second)}
        if self.key:
            signature = hmac.digest(self.key, f"{message_id}.{second}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        return headers


def warn_if_unheard(ruleset: RuleSet) -> None:
    if ruleset.notifying and not os.environ.get(URL, "").strip():
        log.warning("Rules have `notify: true`, but no alert is sent, since %s is not set", URL)


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    raise WebhookError(f"{URL} must be an http:// or https:// address")


def _key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_")
    try:
        if key := b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    except ValueError:
        pass
    raise WebhookError(f"{SECRET} must be whsec_ and then base64, such as `openssl rand -base64 32` prints")

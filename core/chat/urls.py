"""The URLs that settings name."""

from urllib.parse import urlsplit

from clawtree.core.errors import require


def api_base(key: str, url: str, key_variable: str, further_fix: str = "") -> str:
    """Return the base of an OpenAI-compatible API, from a URL of its server, its base or its chat route."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    secret = parts.username or parts.password or parts.query
    require(not secret, f"{key} must hold no user name, password or query; put the key in {key_variable}")
    valid = parts.scheme in ("http", "https") and parts.hostname
    require(valid, f"{key}={url} is not a URL; give one like http://localhost:8000/v1{further_fix}")
    base = url.rstrip("/").removesuffix("/chat/completions")
    return base if parts.path.strip("/") else f"{base}/v1"

"""Protection of form posts against cross-site request forgery."""

import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

TOKEN_FIELD = "csrf_token"
# Only pages of this process contain it, and the same-origin policy keeps other sites from them.
TOKEN = secrets.token_urlsafe(32)


def is_token_valid(fields: Mapping[str, str]) -> bool:
    """Return whether the posted `fields` contain the token."""
    return secrets.compare_digest(fields.get(TOKEN_FIELD, "").encode(), TOKEN.encode())


def is_same_origin(headers: Mapping[str, str]) -> bool:
    """Return False if `headers` show that a page of another origin sent the request.

    Browsers send Sec-Fetch-Site to HTTPS and loopback, where it also holds behind a proxy that
    rewrites Host. Elsewhere they send Origin. A client that sends neither is not a browser.
    """
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site == "same-origin"
    source_url = headers.get("origin", headers.get("referer"))
    try:
        return source_url is None or urlsplit(source_url).netloc == headers.get("host")
    except ValueError:
        return False

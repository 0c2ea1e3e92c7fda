"""Digests of paths, for the records. A plain digest would confirm a guess of a patient's name."""

import hmac
import json
import secrets
from functools import cache

from pneumoct.errors import OutputError
from pneumoct.io.output import publish_file
from pneumoct.results.scans import state_folder


def private_digest(*parts: object) -> str:
    """Only this user can compute it. Another finds other digests, and checks the files anew."""
    return hmac.digest(_secret(), json.dumps(parts).encode(), "sha256").hex()


@cache
def _secret() -> bytes:
    fresh = secrets.token_hex().encode()
    try:
        if not (file := state_folder() / "batch-secret").exists():
            publish_file(file, fresh, overwrite=False)
        return file.read_bytes()
    except (OSError, OutputError):
        return fresh

"""The user's secrets, under which patients' ids and scans' paths are hashed.

Both are easy to guess, so anybody could test guesses against plain hashes. A secret never travels
with an output. That of the ids may be given to a colleague, so the paths have another.
"""

from __future__ import annotations

import hashlib
import hmac
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path, user_state_path

from pneumoct.errors import OutputError
from pneumoct.io.output import publish_file


def secrets_folder() -> Path:
    return user_data_path("pneumoct", appauthor=False) / "patient-secrets"


@dataclass(frozen=True)
class Secret:
    """Made on first use. One that cannot be stored holds for this run alone."""

    value: bytes

    @property
    def name(self) -> str:
        """What a card records. The secret cannot be told from it."""
        return hashlib.sha256(self.value).hexdigest()[:16]

    def keyed(self, text: str) -> str:
        return hmac.digest(self.value, text.encode(), "sha256").hex()

    @classmethod
    def named(cls, name: str) -> Secret | None:
        return next((secret for secret in cls._stored("*.secret") if secret.name == name), None)

    @classmethod
    def for_patients(cls) -> Secret:
        return (cls._stored("*.secret") or [cls._new(".secret")])[0]

    @classmethod
    def for_paths(cls) -> Secret:
        if stored := cls._stored("*.paths"):
            return stored[0]
        with suppress(OSError):
            in_version_0_4 = user_state_path("pneumoct", appauthor=False) / "batch-secret"
            return cls._new(".paths", in_version_0_4.read_bytes())
        return cls._new(".paths")

    @classmethod
    def _stored(cls, pattern: str) -> list[Secret]:
        return [cls(path.read_bytes()) for path in sorted(secrets_folder().glob(pattern))]

    @classmethod
    def _new(cls, suffix: str, value: bytes = b"") -> Secret:
        secret, folder = cls(value or secrets.token_hex().encode()), secrets_folder()
        with suppress(OSError, OutputError):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
            publish_file(folder / f"{secret.name}{suffix}", secret.value, overwrite=True)
        return secret

"""Recognising a model's training patients and images again, without storing who they are."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from secrets import token_hex

import numpy as np
from pydantic import Field

from pneumoct.errors import InputError
from pneumoct.io.secrets import Secret, secrets_folder
from pneumoct.models.document import Document
from pneumoct.volume.geometry import Array

# Slow on purpose: ids are short, and a fast hash could be reversed by trying them all.
_ROUNDS = 5_000


def voxel_digest(voxels: Array) -> str:
    """The same for a volume in any file format or axis order, once it is made canonical."""
    digest = hashlib.sha256(str(voxels.shape).encode())
    for plane in voxels:
        digest.update(np.ascontiguousarray(plane, np.float32).data)
    return digest.hexdigest()[:24]


class Seen(Document):
    """Hashes of the patients' ids, and digests of the images.

    `secrets` names the users' secrets under which ids were hashed. The ids of the shipped models'
    public data, and those in models of version 0.3 or earlier, are hashed with the salt alone.
    """

    salt: str
    patients: list[str]
    images: list[str]
    secrets: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)

    @classmethod
    def of(cls, patients: Iterable[str], images: Iterable[str], *, public: bool = False) -> Seen:
        empty = Seen(salt=token_hex(16), patients=[], images=[])
        return empty.joined(patients, images, public=public)

    def joined(
        self, patients: Iterable[str], images: Iterable[str], *, public: bool = False
    ) -> Seen:
        secrets = self.secrets
        if not public:
            secret = Secret.for_patients()
            patients, secrets = map(secret.keyed, patients), (*secrets, secret.name)
        hidden = {_hidden(name, self.salt) for name in set(patients)}
        return Seen(
            salt=self.salt,
            patients=sorted({*self.patients, *hidden}),
            images=sorted({*self.images, *images}),
            secrets=tuple(dict.fromkeys(secrets)),
        )

    def among(self, patients: Iterable[str]) -> list[str]:
        known, at_hand = set(self.patients), [*filter(None, map(Secret.named, self.secrets))]

        def is_known(name: str) -> bool:
            forms = (*(secret.keyed(name) for secret in at_hand), name)
            return any(_hidden(form, self.salt) in known for form in forms)

        return sorted(filter(is_known, set(patients)))

    def refuse_patients(self, patients: Iterable[str], advice: str) -> None:
        if known := self.among(patients):
            raise InputError(
                f"The model was trained on {len(known)} of these patients, such as '{known[0]}'. "
                f"Test on others. {advice}"
            )

    def unchecked_patients(self, *, copies_sought: bool) -> list[str]:
        """A remark, if `among` cannot recognise the training patients on this computer."""
        lacking = [f"{name}.secret" for name in self.secrets if not Secret.named(name)]
        if not lacking:
            return []
        sought = " Copies of their scans or features were looked for." if copies_sought else ""
        return [
            "The model's training patients cannot be recognised by their ids here, so make sure "
            f"that none is among these.{sought} To check the ids, copy {' and '.join(lacking)} "
            f"from the user who trained it into your {secrets_folder().name} folder."
        ]


def _hidden(patient: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", patient.encode(), salt.encode(), _ROUNDS, 10).hex()

"""The site's key at work: a draw for the splits, a pseudonym, and AES-GCM for what must be read again.

The draw is a hash of the clinic's id under the site's salt. The pseudonym is one AES block of the draw under the key.
"""

import hashlib
import secrets
from collections.abc import Iterable
from functools import partial
from unicodedata import normalize

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from glaucofed_common.messages import Array

ANONYMOUS = "\0"  # starts the stand-in id of a row that came without one
_NONCE = 12  # bytes
_63_BITS = 2**63 - 1


class Identities:
    def __init__(self, key: bytes, salt: str) -> None:
        naming, self._digest_key, sealing, check = (
            hashlib.blake2b(key=key, person=use, digest_size=32).digest()
            for use in (b"name", b"pseudonym", b"clinic id", b"check")
        )
        self._namer = Cipher(algorithms.AES(naming), modes.ECB())
        self._salt = hashlib.sha256(salt.encode()).digest()
        self._sealer = AESGCM(sealing)
        self.key_check = check.hex()

    def draws(self, clinic_ids: Iterable[str]) -> Array:
        """(ids,) int64, whatever the key, so that a simulation repeats. Case and spaces around an id do not count."""
        plain = map(str.casefold, map(str.strip, map(partial(normalize, "NFKC"), clinic_ids)))
        start, digests = hashlib.blake2s(key=self._salt, digest_size=8).copy, bytearray()
        for text in map(str.encode, plain):
            state = start()
            state.update(text)
            digests += state.digest()
        return np.asarray(np.frombuffer(digests, "<i8") & _63_BITS)

    def numbers(self, clinic_ids: Iterable[str]) -> Array:
        """The keyed pseudonyms, as (ids,) int64."""
        return self.numbers_of(self.draws(clinic_ids))

    def numbers_of(self, draws: Array) -> Array:
        blocks = self._namer.encryptor().update(np.repeat(draws.astype("<i8"), 2).tobytes())
        return np.asarray(np.frombuffer(blocks, "<i8")[::2] & _63_BITS)

    def seal(self, content: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE)
        return nonce + self._sealer.encrypt(nonce, content, None)

    def unseal(self, sealed: bytes) -> bytes:
        return self._sealer.decrypt(sealed[:_NONCE], sealed[_NONCE:], None)

    def digest(self, content: bytes) -> bytes:
        """16 bytes that tell contents apart, and say nothing of them to someone without the key."""
        return hashlib.blake2b(content, key=self._digest_key, digest_size=16).digest()


def pseudonym_text(number: int) -> str:
    return f"{number:016x}"


def pseudonym_number(pseudonym: str) -> int:
    """The inverse of `pseudonym_text`; -1, which is nobody's, for any other text."""
    try:
        number = int(pseudonym, 16)
    except ValueError:
        return -1
    return number if 0 <= number <= _63_BITS else -1

"""From a clinic's patient id to what the store keeps: a pseudonym, the id encrypted, and a draw for the splits."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Sequence
from unicodedata import normalize

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from glaucofed_common.messages import Array

NONCE = 12
ANONYMOUS = "\0"  # starts the stand-in id of a row that came without one
_63_BITS = 2**63 - 1


class Identities:
    def __init__(self, key: bytes, salt: str) -> None:
        naming, sealing, hiding, check = (
            hashlib.blake2b(key=key, person=use, digest_size=32).digest()
            for use in (b"pseudonym", b"clinic id", b"draw", b"check")
        )
        self._naming_key, self._salt = naming, hashlib.sha256(salt.encode()).digest()
        self._sealer = AESGCM(sealing)
        self._hider = Cipher(algorithms.AES(hiding), modes.ECB())
        self.key_check = check.hex()

    def numbers(self, clinic_ids: Iterable[str]) -> Array:
        """The keyed pseudonyms, as (ids,) int64. Letter case and spaces around an id do not count."""
        return _hashes(clinic_ids, self._naming_key)

    def draws(self, clinic_ids: Iterable[str]) -> Array:
        """(ids,) int64. They follow from the salt and not from the key, so a simulation repeats."""
        return _hashes(clinic_ids, self._salt)

    def veil(self, numbers: Array) -> Array:
        """What a stored draw is XORed with. A bare draw would let someone without the key test guesses of an id."""
        blocks = np.repeat(numbers.astype("<i8"), 2).tobytes()
        return np.asarray(np.frombuffer(self._hider.encryptor().update(blocks), "<i8")[::2] & _63_BITS)

    def seal_ids(self, clinic_ids: Sequence[str]) -> Iterator[bytearray]:
        nonces, encrypt = bytearray(secrets.token_bytes(NONCE * len(clinic_ids))), self._sealer.encrypt
        for start, clinic_id in zip(range(0, len(nonces), NONCE), clinic_ids, strict=True):
            nonce = nonces[start : start + NONCE]
            yield nonce + encrypt(nonce, clinic_id.encode(), None)

    def seal(self, content: bytes) -> bytes:
        nonce = secrets.token_bytes(NONCE)
        return nonce + self._sealer.encrypt(nonce, content, None)

    def unseal(self, sealed: bytes) -> bytes:
        return self._sealer.decrypt(sealed[:NONCE], sealed[NONCE:], None)

    def digest(self, content: bytes) -> bytes:
        """16 bytes that tell contents apart, and say nothing of them to someone without the key."""
        return hashlib.blake2b(content, key=self._naming_key, digest_size=16).digest()


def pseudonym_text(number: int) -> str:
    return f"{number:016x}"


def pseudonym_number(pseudonym: str) -> int:
    """The inverse of `pseudonym_text`; -1, which is nobody's, for any other text."""
    try:
        number = int(pseudonym, 16)
    except ValueError:
        return -1
    return number if 0 <= number <= _63_BITS else -1


def _hashes(texts: Iterable[str], key: bytes) -> Array:
    keyed, digests = hashlib.blake2s(key=key, digest_size=8), bytearray()
    for text in texts:
        state = keyed.copy()
        state.update(normalize("NFKC", text).strip().casefold().encode())
        digests += state.digest()
    return np.asarray(np.frombuffer(digests, "<i8") & _63_BITS)

"""From a clinic's patient id to what the store keeps: a draw for the splits, a pseudonym, and the id encrypted.

The draw is a hash of the id under the site's salt. The pseudonym is AES of the draw under the site's key. The id is
encrypted in counter mode with its pseudonym as the nonce, as in SIV. All three take a whole column at once.
"""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from functools import partial
from unicodedata import normalize

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from glaucofed_common.messages import Array

ANONYMOUS = "\0"  # starts the stand-in id of a row that came without one
_NONCE, _BLOCK = 12, 16  # bytes
_63_BITS = 2**63 - 1


class Identities:
    def __init__(self, key: bytes, salt: str) -> None:
        self._naming_key, self._id_key, self._veil_key, self._digest_key, sealing, check = (
            hashlib.blake2b(key=key, person=use, digest_size=32).digest()
            for use in (b"name", b"id", b"draw", b"pseudonym", b"clinic id", b"check")
        )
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
        return _keyed(self._naming_key, draws)

    def veil(self, numbers: Array) -> Array:
        """What a stored draw is XORed with. A bare draw would let someone without the key test guesses of an id."""
        return _keyed(self._veil_key, numbers)

    def seal_ids(self, clinic_ids: Sequence[str], numbers: Array) -> Array:
        """(ids,) bytes objects, padded to one length."""
        text = np.array([clinic_id.encode() for clinic_id in clinic_ids], dtype=bytes)
        blocks = -(-text.itemsize // _BLOCK)
        counters = np.empty((len(text), blocks, 2), ">i8")
        counters[..., 0], counters[..., 1] = numbers[:, None], np.arange(blocks)
        stream = np.frombuffer(_encrypt_blocks(self._id_key, counters), np.uint8)
        sealed = text.astype(f"S{blocks * _BLOCK}").view(np.uint8) ^ stream
        return np.asarray(sealed.view(f"V{blocks * _BLOCK}").astype(object))

    def unseal_id(self, sealed: bytes, number: int) -> str:
        cipher = Cipher(algorithms.AES(self._id_key), modes.CTR(number.to_bytes(8) + bytes(8)))
        return cipher.decryptor().update(sealed).rstrip(b"\0").decode(errors="replace")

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


def _encrypt_blocks(key: bytes, blocks: Array) -> bytes:
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks.tobytes())


def _keyed(key: bytes, values: Array) -> Array:
    """A pseudorandom 63-bit number for each of (n,) int64."""
    return np.asarray(np.frombuffer(_encrypt_blocks(key, np.repeat(values.astype("<i8"), 2)), "<i8")[::2] & _63_BITS)

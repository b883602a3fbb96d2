"""The pieces of double masking (Bonawitz et al., CCS 2017) that the server and the sites share.

A site adds two kinds of mask to its words: its own, from a seed, and one per peer, from a key agreement, which the peer
subtracts. Both secrets are shared among the peers. Of a site that answered, the server may rebuild only the seed; of a
site that dropped out, only the agreement key. Keys, signatures and shares travel as hex.
"""

import json
import secrets
from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from glaucofed_common import fixedpoint
from glaucofed_common.config import Strict
from glaucofed_common.messages import Arrays

PROTECTING_SITES = 3  # with two, each site can subtract its own term from the total
SECRET_BYTES = 32
PRIME = 2**521 - 1


class Advert(Strict):
    """A site's public keys for one round, signed with its long-term key."""

    signing_key: str
    channel_key: str  # encrypts the shares on their way through the server
    mask_key: str
    signature: str = ""

    def statement(self, session: str, site: str) -> bytes:
        return json.dumps(["glaucofed masking", session, site, self.channel_key, self.mask_key]).encode()

    def is_signed(self, session: str, site: str) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.signing_key))
            key.verify(bytes.fromhex(self.signature), self.statement(session, site))
        except (InvalidSignature, ValueError):
            return False
        return True


def threshold(sites: int) -> int:
    """More than two thirds, so that a server which tells each site another story of who dropped out cannot collect
    enough shares to unmask one. Of three sites, two are enough for that too."""
    return 2 if sites <= 3 else 2 * sites // 3 + 1


def private_key(secret: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(bytes.fromhex(secret))


def public_key(secret: str) -> str:
    return private_key(secret).public_key().public_bytes_raw().hex()


def agree(own: X25519PrivateKey, public: str, session: str) -> bytes:
    shared = own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public)))
    return HKDF(SHA256(), SECRET_BYTES, salt=None, info=session.encode()).derive(shared)


def add_mask(words: Arrays, key: bytes, sign: int = 1) -> None:
    """Add the AES-256-CTR stream of `key` to the words, in place."""
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    mask = {bits: np.frombuffer(stream.update(bytes(words[bits].nbytes)), words[bits].dtype) for bits in sorted(words)}
    fixedpoint.add(words, mask, sign)


def add_pair_masks(words: Arrays, site: str, secret: str, peers: Mapping[str, Advert], session: str) -> None:
    """Add the masks that `site` has in common with each of `peers`. The two of a pair have opposite signs."""
    own = private_key(secret)
    for peer, advert in peers.items():
        add_mask(words, agree(own, advert.mask_key, session), 1 if site < peer else -1)


def positions(sites: Iterable[str]) -> dict[str, int]:
    """Where each site's share lies on the polynomial."""
    return {site: index for index, site in enumerate(sorted(sites), start=1)}


def split(secret: str, sites: Iterable[str]) -> dict[str, str]:
    """Shamir shares, one per site, of which `threshold` rebuild the secret."""
    places = positions(sites)
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold(len(places)) - 1)), int(secret, 16)]
    shares = {}
    for site, place in places.items():
        value = 0
        for coefficient in coefficients:
            value = (value * place + coefficient) % PRIME
        shares[site] = f"{value:0131x}"
    return shares


def lagrange(places: Mapping[str, int]) -> dict[str, int]:
    """The factor of each site's share in a secret. One set serves every secret that these sites rebuild."""
    factors = {}
    for site, place in places.items():
        above = below = 1
        for other in places.values():
            if other != place:
                above, below = above * other, below * (other - place)
        factors[site] = above * pow(below, -1, PRIME) % PRIME
    return factors


def rebuild(shares: Mapping[str, str], factors: Mapping[str, int]) -> str:
    """Raises OverflowError where a share is wrong: the result is then a random number of 521 bits, not of 256."""
    value = sum(int(shares[site], 16) * factor for site, factor in factors.items()) % PRIME
    return value.to_bytes(SECRET_BYTES).hex()

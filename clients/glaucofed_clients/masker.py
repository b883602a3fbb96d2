"""A site's part in double masking.

The round's secrets rest in the site's key folder between steps, so a restart, or a SuperNode that starts a process per
message, carries on. A repeated request gets the same answer and a changed one is refused. The last step destroys the
secrets.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel, ValidationError

from glaucofed_clients.site import Site
from glaucofed_common import masking
from glaucofed_common.errors import Refusal
from glaucofed_common.files import write_file, write_json
from glaucofed_common.masking import Advert
from glaucofed_common.messages import Arrays

NONCE_BYTES = 12


class Secrets(BaseModel):
    session: str
    seed: str
    channel_secret: str
    mask_secret: str
    adverts: dict[str, Advert] = {}
    channels: dict[str, str] = {}  # peer: the key of the channel to it
    sealed: dict[str, str] = {}  # peer: the shares that were sent to it
    shares: dict[str, tuple[str, str]] = {}  # site: this site's share of its seed, and of its mask secret
    masked: str | None = None  # the hash of what was masked


class Revealed(BaseModel):
    session: str
    answered: list[str]
    shares: dict[str, str]


State = TypeVar("State", Secrets, Revealed)


class Masker:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._file = site.keys / "round.json"
        self._revealed = site.keys / "revealed.json"
        self._pins = site.keys / "peers.json"

    @cached_property
    def _identity(self) -> Ed25519PrivateKey:
        path = self.site.keys / "signing.key"
        if not path.exists():
            write_file(path, Ed25519PrivateKey.generate().private_bytes_raw())
        return Ed25519PrivateKey.from_private_bytes(path.read_bytes())

    @property
    def signing_key(self) -> str:
        return self._identity.public_key().public_bytes_raw().hex()

    def known_peers(self) -> dict[str, str]:
        """The signing keys that this site trusts: those in its policy, or else each peer's first."""
        return self.site.policy.peers or (json.loads(self._pins.read_bytes()) if self._pins.exists() else {})

    def advertise(self, session: str) -> Advert:
        state = _read(Secrets, self._file, session)
        if state is None:
            seed, channel, mask = (secrets.token_hex(masking.SECRET_BYTES) for _ in range(3))
            state = Secrets(session=session, seed=seed, channel_secret=channel, mask_secret=mask)
            self._save(state)
        channel, mask = masking.public_key(state.channel_secret), masking.public_key(state.mask_secret)
        advert = Advert(signing_key=self.signing_key, channel_key=channel, mask_key=mask)
        signature = self._identity.sign(advert.statement(session, self.site.name))
        return advert.model_copy(update={"signature": signature.hex()})

    def share(self, session: str, adverts: Mapping[str, Advert]) -> dict[str, str]:
        """Each peer's shares of this site's two secrets, sealed for that peer."""
        state, me = self._load(session), self.site.name
        if state.adverts and state.adverts == adverts:
            return state.sealed
        if state.adverts or me not in adverts or adverts[me].mask_key != masking.public_key(state.mask_secret):
            raise Refusal("the masking keys of this round are not the ones that this site sent")
        self._check_count(len(adverts), len(adverts))
        peers = {name: advert for name, advert in adverts.items() if name != me}
        self._check_peers(session, peers)
        own = masking.private_key(state.channel_secret)
        seeds, keys = masking.split(state.seed, adverts), masking.split(state.mask_secret, adverts)
        state.adverts, state.shares = dict(adverts), {me: (seeds[me], keys[me])}
        state.channels = {peer: masking.agree(own, advert.channel_key, session).hex() for peer, advert in peers.items()}
        state.sealed = {peer: _seal(state.channels[peer], (seeds[peer], keys[peer]), me) for peer in peers}
        self._save(state)
        return state.sealed

    def mask(self, session: str, sealed: Mapping[str, str], words: Arrays) -> None:
        """Mask the words in place, against the peers whose shares arrived."""
        state, content = self._load(session), hashlib.sha256(json.dumps(sorted(sealed)).encode())
        for vector in words.values():
            content.update(vector.data)
        if state.masked not in (None, content.hexdigest()) or not state.adverts:
            raise Refusal("this round's masks were used already")
        try:
            state.shares |= {peer: _unseal(state.channels[peer], box, peer) for peer, box in sealed.items()}
        except (InvalidTag, KeyError, ValueError):
            raise Refusal("a peer's masking shares were altered on their way") from None
        self._check_count(len(state.shares), len(state.adverts))
        state.masked = content.hexdigest()
        self._save(state)
        masking.add_mask(words, bytes.fromhex(state.seed))
        peers = {peer: state.adverts[peer] for peer in sealed}
        masking.add_pair_masks(words, self.site.name, state.mask_secret, peers, session)

    def reveal(self, session: str, answered: Sequence[str]) -> dict[str, str]:
        """One share per site: of its seed if it answered, of its mask secret if it did not. Never both."""
        revealed = _read(Revealed, self._revealed, session) or self._first_reveal(session, answered)
        if _read(Secrets, self._file, session):
            self._file.unlink()
        if revealed.answered != list(answered):
            raise Refusal("this round's masks were removed already, for another list of sites")
        return revealed.shares

    def _first_reveal(self, session: str, answered: Sequence[str]) -> Revealed:
        state = self._load(session)
        if not state.masked or self.site.name not in answered or not set(answered) <= set(state.shares):
            raise Refusal("the list of sites that answered does not fit this round")
        self._check_count(len(set(answered)), len(state.adverts))
        shares = {site: seed if site in answered else key for site, (seed, key) in state.shares.items()}
        revealed = Revealed(session=session, answered=list(answered), shares=shares)
        write_file(self._revealed, revealed.model_dump_json(), durable=False)
        return revealed

    def _check_count(self, present: int, advertised: int) -> None:
        least = masking.PROTECTING_SITES if self.site.policy.require_masking else 2
        if present < max(least, masking.threshold(advertised)):
            raise Refusal("too few sites are left in this round for masking to protect this one")

    def _check_peers(self, session: str, peers: Mapping[str, Advert]) -> None:
        known, listed = self.known_peers(), bool(self.site.policy.peers)
        for name, advert in peers.items():
            if not advert.is_signed(session, name):
                raise Refusal(f"the masking keys of '{name}' are not signed by it")
            if known.get(name, None if listed else advert.signing_key) != advert.signing_key:
                fix = "put it under [peers] in policy.toml" if listed else "remove its line from keys/peers.json"
                raise Refusal(
                    f"'{name}' signs with a key that this site does not know; confirm it with them, then {fix}"
                )
        if not peers.keys() <= known.keys():
            write_json(self._pins, known | {name: advert.signing_key for name, advert in peers.items()})

    def _load(self, session: str) -> Secrets:
        if state := _read(Secrets, self._file, session):
            return state
        raise Refusal("this site holds no masking keys for this round")

    def _save(self, state: Secrets) -> None:
        write_file(self._file, state.model_dump_json(), durable=False)


def _read(kind: type[State], path: Path, session: str) -> State | None:
    """None also for a file that a power cut left empty: that round is lost to this site, and the next is not."""
    try:
        state = kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    return state if state.session == session else None


def _seal(key: str, shares: tuple[str, str], sender: str) -> str:
    nonce = secrets.token_bytes(NONCE_BYTES)
    return (nonce + AESGCM(bytes.fromhex(key)).encrypt(nonce, " ".join(shares).encode(), sender.encode())).hex()


def _unseal(key: str, box: str, sender: str) -> tuple[str, str]:
    raw = bytes.fromhex(box)
    seed, secret = AESGCM(bytes.fromhex(key)).decrypt(raw[:NONCE_BYTES], raw[NONCE_BYTES:], sender.encode()).split()
    return seed.decode(), secret.decode()

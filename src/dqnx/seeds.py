"""Every random stream of a run, derived from its seed. None of them has state to save."""

import hashlib


def derive_seed(*path: int | str) -> int:
    """A 31-bit seed for the stream that `path` names. Neighbouring paths are unrelated."""
    return int.from_bytes(hashlib.blake2b(repr(path).encode(), digest_size=4).digest()) >> 1

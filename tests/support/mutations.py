"""Seeded damage, for fuzzing readers."""

import random


def mutations(data, count, seed=0):
    """Yield copies of `data` with bits flipped, or with stretches cut, replaced or inserted."""
    rng = random.Random(seed)
    for _ in range(count):
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at, span = rng.randrange(len(damaged)), rng.randint(1, 16)
            match rng.randrange(5):
                case 0:
                    damaged[at] ^= 1 << rng.randrange(8)
                case 1:
                    del damaged[at + 1 :]
                case 2:
                    del damaged[at + 1 : at + 1 + span]
                case 3:
                    damaged[at : at + span] = b"\xff" * span
                case 4:
                    damaged[at:at] = rng.randbytes(span)
        yield bytes(damaged)

"""Conversion of a `random_state` argument to an integer seed."""

from numbers import Integral

import numpy as np

from pyramatch.errors import SettingError

type RandomState = int | np.random.RandomState | np.random.Generator | None


def resolve_seed(random_state: RandomState) -> int:
    """Return `random_state` if it is an integer, or a seed drawn from it if it is a generator.

    For None, the seed is drawn from the operating system's entropy.
    """
    if isinstance(random_state, Integral) and random_state >= 0:
        return int(random_state)
    if random_state is None or isinstance(
        random_state, np.random.RandomState | np.random.Generator
    ):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise SettingError(f"the seed must be an integer of at least 0, not {random_state!r}")

"""Tables larger than memory. Batches would read them at random, which a disk takes hours to do."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ite_nets.data.memmap import free_host_memory
from ite_nets.errors import DataWarning
from ite_nets.training.member import Member

ENOUGH_IN_AN_ARM = 20_000


def within_memory(members: Sequence[Member]) -> list[Member]:
    """The members, or copies that learn from a sample of their study's rows, read in one pass."""
    # A power of two, so that a repeated or resumed fit most likely draws the same sample.
    room = 2 ** (free_host_memory().bit_length() - 1)
    found = list(members)
    for study in {id(m.study): m.study for m in members if m.study.x.nbytes > room}.values():
        own = [at for at, member in enumerate(members) if member.study is study]
        most = len(study) * room // (2 * study.x.nbytes)
        kept, sample = study.thinned(ENOUGH_IN_AN_ARM, members[own[0]].seed, most)
        warnings.warn(
            f"The features take {study.x.nbytes / 1e9:,.1f} GB, too much for the free memory, so "
            f"the networks learn from a random {len(sample):,} of the {len(study):,} rows.",
            DataWarning,
            stacklevel=2,
        )
        place, propensity = np.cumsum(kept) - 1, members[own[0]].balanced_propensity[kept]
        for at in own:
            member = members[at]
            train, held_out = (place[rows[kept[rows]]] for rows in (member.train, member.held_out))
            found[at] = replace(
                member, study=sample, balanced_propensity=propensity, train=train, held_out=held_out
            )
    return found

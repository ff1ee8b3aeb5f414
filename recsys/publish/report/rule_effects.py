"""What each rule that depends on the user does: a few users' lists, made again without it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from recsys import columns as c
from recsys.data.filters import NO_ITEM
from recsys.data.policy import ListPolicy
from recsys.publish.report.listed import Listed, Turnover
from recsys.serving.artifact import Artifact, has_retired_ranker
from recsys.serving.named_list import Block, NamedList

SAMPLED_USERS = 40
BOOST = "boost"


def rule_effects(artifact: Artifact, name: str, listed: Listed) -> dict[str, Turnover]:
    """For one list, by rule. Without such rules the ranker is not even loaded."""
    index, policy = artifact.index, artifact.index.policies[name]
    variants = dict(_without_each(policy))
    if index.boosts_in(name) is not None:
        variants[BOOST] = policy
    ids = listed.sample[c.USER].drop_duplicates().sort_values()
    ids = ids[~index.holdout.holds(ids.tolist())]
    if not (variants and len(ids)) or has_retired_ranker(artifact.folder):
        return {}
    ids, maker = ids[:: -(-len(ids) // SAMPLED_USERS)], artifact.list_maker
    assert maker is not None
    block = Block(artifact.state.users(index.user_numbers(ids.tolist())), np.zeros(len(ids), bool))
    ranked, top_n = maker.ranker.encode(block.users), policy.top_n or artifact.top_n
    published, effects = listed.sample[listed.sample[c.USER].isin(ids)], {}
    for rule, lacking in variants.items():
        other = NamedList(artifact, maker, name, lacking, boosted=rule != BOOST)
        top = other.top(block, ranked, top_n)[0].items
        user, place = np.nonzero(top != NO_ITEM)
        rows = {
            c.USER: ids.to_numpy()[user],
            c.SHELF_RANK: place // top_n + 1,
            c.RANK: place % top_n + 1,
            c.ITEM: index.items[c.ITEM].take(top[user, place]).to_numpy(),
        }
        effects[rule] = Turnover.between(pd.DataFrame(rows), published)
    return effects


def _without_each(policy: ListPolicy) -> Iterator[tuple[str, ListPolicy]]:
    for match in policy.matches:
        others = [each for each in policy.matches if each != match]
        yield f"match: {' = '.join(match)}", replace(policy, matches=others)
    for name in policy.caps:
        yield f"cap: {name}", replace(policy, caps=_less(policy.caps, name))
    for name in policy.diversity:
        yield f"diversity: {name}", replace(policy, diversity=_less(policy.diversity, name))
    if policy.pins:
        yield "pin", replace(policy, pins=[])
    if policy.rotates:
        yield "rotate", replace(policy, rotates=False)


def _less(limits: Mapping[str, float], name: str) -> dict:
    return {key: value for key, value in limits.items() if key != name}

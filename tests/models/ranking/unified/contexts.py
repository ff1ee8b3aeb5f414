import numpy as np

from recsys.data.process_group import SINGLE_PROCESS
from recsys.models.ranking.unified.components import Context
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.users import UserEncoder


def context_of(data, group=SINGLE_PROCESS, **settings):
    everyone, encoder = np.ones(data.n_users, bool), UserEncoder.fit(data, group)
    random = np.random.default_rng(group.rank)
    return Context(data, everyone, encoder, UnifiedSettings(**settings), random, group)

"""What the baselines learn from, counted the same way for all of them."""

import numpy as np
from scipy import sparse

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Snapshot, Users
from recsys.models.ranking.popularity import after_launch_day

FORGOTTEN = 1e-9


def chosen_items(users: Users, n_items: int) -> sparse.csr_array:
    """(users, items) float32, 1 where the user showed interest."""
    return (users.matrix(n_items) > 0).astype(np.float32)


def decay(age_days: np.ndarray, half_life_days: float) -> np.ndarray:
    """Exactly 0 once forgotten, which keeps matrices sparse and clear of subnormal numbers."""
    weight = np.exp2(-age_days / half_life_days)
    return np.where(weight > FORGOTTEN, weight, 0)


def decayed_history(users: Users, n_items: int, half_life_days: float) -> sparse.csr_array:
    """(users, items) float32: the days of interest, each decayed from the user's own newest."""
    events, newest = users.events, np.full(len(users), -np.inf)
    liked = events.weight > 0
    user, time, weights = events.user[liked], events.time[liked], np.zeros(len(events))
    np.maximum.at(newest, user, time)
    weights[liked] = np.maximum(decay(newest[user] - time, half_life_days), FORGOTTEN)
    return users.matrix(n_items, weights)


def is_adoption(data: Snapshot, count_launch_day: bool) -> np.ndarray:
    """Per event: it is of the kind that a list is to predict."""
    goal = data.users.events.goal
    return goal if count_launch_day else goal & after_launch_day(data)


def adoption_weights(
    data: Snapshot,
    half_life_days: float,
    count_launch_day: bool,
    group: ProcessGroup = SINGLE_PROCESS,
) -> np.ndarray:
    """Per event: 1 for the newest adoption, halving with each half-life before it."""
    counted, time = is_adoption(data, count_launch_day), data.users.events.time
    weights, newest = np.zeros(len(time)), np.array([time[counted].max(initial=-np.inf)])
    weights[counted] = decay(group.max(newest) - time[counted], half_life_days)
    return weights


def decayed_adoptions(
    data: Snapshot, half_life_days: float, count_launch_day: bool
) -> sparse.csr_array:
    """(users, items) float32: the summed `adoption_weights`."""
    return data.users.matrix(data.n_items, adoption_weights(data, half_life_days, count_launch_day))

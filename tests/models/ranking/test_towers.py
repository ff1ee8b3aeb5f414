import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.snapshot import Counts, Events, Timeline, Users
from recsys.models.base import Runtime
from recsys.models.ranking.towers import TopicHistory, Tower, Towers, TowerSettings, seeded

N_USERS, N_ITEMS, N_TOPICS, N_INTERVALS = 4, 6, 3, 7
TIMELINE = Timeline(np.arange(N_INTERVALS, 0, -1) * 10)


def random_users(random, n=25):
    def column(high):
        return random.integers(high, size=n)

    weight = column(3).astype(np.float32)
    time = random.uniform(-5, TIMELINE.as_of, n)
    events = Events(np.sort(column(N_USERS)), column(N_ITEMS), time, weight, weight > 0, weight > 0)
    posts = Counts(
        np.sort(column(N_USERS)), column(2) + 1, column(N_INTERVALS), column(N_TOPICS), weight + 1
    )
    return Users(np.arange(N_USERS), events, posts, Counts.empty())


@given(st.integers(0, 1000), st.integers(0, N_INTERVALS), st.integers(2, 9))
def test_windows_sum_each_interval_and_hold_nothing_later(seed, ago, length):
    random = np.random.default_rng(seed)
    users, topics = random_users(random), random.random((N_ITEMS, N_TOPICS), np.float32)
    literal = np.zeros((N_USERS, 3, length, N_TOPICS))
    events, posts = users.events, users.topics
    for row in range(len(events)):
        if (age := TIMELINE.interval_of(events.time[row]) - ago) >= 0:
            cell = (events.user[row], 0, min(age, length - 1))
            literal[cell] += events.weight[row] * topics[events.item[row]]
    for row in range(len(posts)):
        if (age := posts.interval[row] - ago) >= 0:
            cell = (posts.user[row], posts.domain[row], min(age, length - 1), posts.feature[row])
            literal[cell] += posts.count[row]

    history = TopicHistory(users, TIMELINE, topics, 3)
    windows = history.windows(np.arange(N_USERS), np.full(N_USERS, ago), length)
    np.testing.assert_allclose(windows, literal, rtol=1e-5)


@torch.no_grad()
def test_a_tower_follows_equations_1_to_8():
    with seeded(Runtime()):
        tower, counts = Tower(N_TOPICS, TowerSettings()).eval(), 9 * torch.rand(5, N_TOPICS)

    def attention(current, past):
        first = torch.cat([tower.attend.left.weight, tower.attend.right.weight], dim=1)
        hidden = (first @ torch.cat([current, past]) + tower.attend.left.bias).relu()
        return tower.attend.out(hidden).sigmoid()

    now, *past = [sum(f * v for f, v in zip(row, tower.topics, strict=True)) for row in counts]
    literal = [now, sum(past), sum(attention(now, then) * then for then in past)]
    levels, weights = tower(counts[None])
    torch.testing.assert_close(levels[0], torch.stack(literal))
    torch.testing.assert_close(weights[0, :1], attention(now, now))


@pytest.mark.parametrize(
    "level, name", [(0, "short_term"), (1, "long_term"), (2, "long_short_term")]
)
def test_a_switch_removes_its_own_level(level, name):
    with seeded(Runtime()):
        levels, _ = Tower(N_TOPICS, TowerSettings(**{name: False}))(torch.rand(2, 5, N_TOPICS))
    assert (levels == 0).all(dim=2).tolist() == [[other == level for other in range(3)]] * 2


@pytest.mark.parametrize("n_sources", [0, 1, 3])
@torch.no_grad()
def test_new_users_sum_the_sources_and_existing_users_join_everything(n_sources):
    with seeded(Runtime()):
        towers = Towers(n_sources + 1, N_TOPICS, TowerSettings(dimensions=4)).eval()
        counts, user = torch.rand(1, n_sources + 1, 5, N_TOPICS), torch.rand(1, 4)
    levels = [tower(counts[:, n])[0][0] for n, tower in enumerate(towers.towers)]
    preferences = towers(counts, user)
    summed = sum((short + long + both for short, long, both in levels[1:]), torch.zeros(4))
    joined = towers.integrate(torch.cat([user[0], *(level.flatten() for level in levels)]))
    torch.testing.assert_close(preferences.new[0], summed)
    torch.testing.assert_close(preferences.existing[0], joined)


def test_seeding_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    with seeded(Runtime(seed=5)):
        torch.rand(3)
    assert torch.equal(before, torch.get_rng_state())

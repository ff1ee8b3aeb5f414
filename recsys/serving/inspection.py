"""What a model knows about one user, interval by interval."""

from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from recsys.data.ids import Id, as_id
from recsys.data.snapshot import STRANGER, TARGET, Users
from recsys.errors import ConfigError, InputError
from recsys.serving.artifact import Artifact

TARGET_NAME = "target"


@runtime_checkable
class Attends(Protocol):
    @property
    def item_topics(self) -> np.ndarray: ...

    def attention(self, users: Users) -> list[np.ndarray]: ...


def topics_over_time(artifact: Artifact, user: Id) -> pd.DataFrame:
    own = _one_user(artifact, user)
    events, posts = own.events, own.topics
    shares = _ranker(artifact).item_topics[events.item] * events.weight[:, None]
    event, topic = np.nonzero(shares)
    intervals = artifact.index.timeline.interval_of(events.time[event])
    rows = _labelled(
        artifact,
        np.concatenate([np.full(len(event), TARGET), posts.domain]),
        np.concatenate([intervals, posts.interval]),
    )
    rows["topic"] = np.concatenate([topic, posts.feature])
    rows["words"] = [", ".join(artifact.text_model.top_words[each][:3]) for each in rows["topic"]]
    weighed = rows.assign(weight=np.concatenate([shares[event, topic], posts.count]))
    return weighed.groupby(list(rows.columns), as_index=False).sum()


def attention(artifact: Artifact, user: Id) -> pd.DataFrame:
    weights = np.concatenate(_ranker(artifact).attention(_one_user(artifact, user)))
    weights = weights[:, : artifact.index.timeline.n_intervals - 1]
    domain, past = np.indices(weights.shape).reshape(2, -1)
    return _labelled(artifact, domain, past + 1).assign(weight=weights.ravel())


def _ranker(artifact: Artifact) -> Attends:
    ranker = artifact.list_maker and artifact.list_maker.ranker
    if not isinstance(ranker, Attends) or not artifact.text_model.n_topics:
        raise ConfigError("This needs topics, and ranking.model unified or unified-paper.")
    return ranker


def _one_user(artifact: Artifact, given: Id) -> Users:
    user = as_id(given, "user")
    number = artifact.index.user_numbers([user])
    if number[0] == STRANGER:
        raise InputError(f"The model does not know the user '{user}'.")
    return artifact.state.users(number)


def _labelled(artifact: Artifact, domain: np.ndarray, interval: np.ndarray) -> pd.DataFrame:
    names = np.array([TARGET_NAME, *artifact.index.sources])
    ends = pd.to_datetime(artifact.index.timeline.cutoffs[interval], unit="D").round("s")
    return pd.DataFrame({"network": names[domain], "interval_end": ends})

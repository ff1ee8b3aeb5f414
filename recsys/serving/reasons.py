"""Put a ranker's reasons into words."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM, TITLE
from recsys.models.ranking.base import (
    LIKE_YOU,
    Basis,
    NearItems,
    Phrase,
    Popular,
    Reason,
    Repeat,
    Rising,
    SourceActivity,
)
from recsys.serving.artifact import Artifact

MAX_TITLE_LENGTH = 80
NAMED_ITEMS = 2
TOPIC_WORDS = 4
BY_BASIS = {
    Basis.POPULAR: "Popular",
    Basis.SOURCE: "Fits your activity elsewhere",
    Basis.HISTORY: "Fits your history",
    Basis.ATTRIBUTES: LIKE_YOU.text,
}
_FIXED = {
    Repeat: "You showed interest in this before",
    Rising: "Rising now",
    Popular: BY_BASIS[Basis.POPULAR],
}


class Wording:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact

    def __call__(self, reasons: Sequence[Reason]) -> list[str]:
        """A text for each reason. Pass a whole block's, so that each title is read once."""
        names, keys = self._names([each for each in reasons if isinstance(each, NearItems)])
        return [
            _near(reason, names, keys)
            if isinstance(reason, NearItems)
            else self._source(reason)
            if isinstance(reason, SourceActivity)
            else reason.text
            if isinstance(reason, Phrase)
            else _FIXED[type(reason)]
            for reason in reasons
        ]

    def _names(self, reasons: list[NearItems]) -> tuple[dict[int, str], dict[int, str]]:
        """For the items that the reasons mention: the name to show, and that name as it is read."""
        numbers = list({each.listed for each in reasons}.union(*(each.items for each in reasons)))
        rows = self._artifact.index.items.select([TITLE, ITEM]).take(pa.array(numbers, pa.int64()))
        names = [
            name if len(name) <= MAX_TITLE_LENGTH else name[: MAX_TITLE_LENGTH - 1] + "…"
            for name in pc.coalesce(rows[TITLE], rows[ITEM]).to_numpy()
        ]
        keys = map(_as_read, names)
        return dict(zip(numbers, names, strict=True)), dict(zip(numbers, keys, strict=True))

    def _source(self, reason: SourceActivity) -> str:
        """A topic can mix two subjects, so its label must have a word of the item's own."""
        text = f"Fits your activity on {self._artifact.index.sources[reason.domain - 1]}"
        if reason.topic is None:
            return text
        words, label = self._labels[reason.topic]
        fits = not words.isdisjoint(np.asarray(reason.item_terms).tolist())
        return f"{text}, on the topic: {label}" if fits else text

    @cached_property
    def _labels(self) -> list[tuple[set[int], str]]:
        """Per topic, the numbers of its first words, and those words."""
        model = self._artifact.text_model
        labels = [label[:TOPIC_WORDS] for label in model.labels]
        return [(set(label), ", ".join(model.terms[word] for word in label)) for label in labels]


def _near(reason: NearItems, names: dict[int, str], keys: dict[int, str]) -> str:
    """Sizes and editions share a title, which is named once and never as its own reason."""
    seen, named = [keys[reason.listed]], []
    for item in reason.items:
        if (key := keys[item]) not in seen:
            named.append(names[item])
            if len(named) == NAMED_ITEMS:
                break
            seen.append(key)
    return f"Near your “{'” and “'.join(named)}”" if named else BY_BASIS[Basis.HISTORY]


def _as_read(name: str) -> str:
    return "".join(name.casefold().split())

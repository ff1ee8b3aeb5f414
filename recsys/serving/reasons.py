"""Put a ranker's reasons into words."""

from functools import cached_property

import pyarrow.compute as pc

from recsys.columns import ITEM, TITLE
from recsys.models.ranking.base import (
    Basis,
    NearItems,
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
}


class Wording:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact

    def __call__(self, reason: Reason) -> str:
        match reason:
            case NearItems():
                return self._near(reason)
            case Repeat():
                return "You showed interest in this before"
            case SourceActivity():
                return self._source(reason)
            case Rising():
                return "Rising now"
            case Popular():
                return BY_BASIS[Basis.POPULAR]

    def _near(self, reason: NearItems) -> str:
        """Sizes and editions share a title, which is named once and never as its own reason."""
        seen = {_as_read(self._names[reason.listed])}
        named: list[str] = []
        for name in (self._names[item] for item in reason.items):
            if len(named) < NAMED_ITEMS and (key := _as_read(name)) not in seen:
                seen.add(key)
                named.append(f"“{name}”")
        return "Near your " + " and ".join(named) if named else BY_BASIS[Basis.HISTORY]

    def _source(self, reason: SourceActivity) -> str:
        """A topic can mix two subjects, so its label must have a word of the item's own."""
        text = f"Fits your activity on {self._artifact.index.sources[reason.domain - 1]}"
        model = self._artifact.text_model
        label = [] if reason.topic is None else model.labels[reason.topic][:TOPIC_WORDS]
        if not any(word in reason.item_terms for word in label):
            return text
        return f"{text}, on the topic: {', '.join(model.terms[word] for word in label)}"

    @cached_property
    def _names(self) -> list[str]:
        items = self._artifact.index.items
        return [
            name if len(name) <= MAX_TITLE_LENGTH else name[: MAX_TITLE_LENGTH - 1] + "…"
            for name in pc.coalesce(items[TITLE], items[ITEM]).to_pylist()
        ]


def _as_read(name: str) -> str:
    return "".join(name.casefold().split())

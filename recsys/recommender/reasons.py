"""Put a ranker's reasons into words."""

from functools import cached_property

import pyarrow.compute as pc

from recsys.columns import ITEM, TITLE
from recsys.models.ranking.base import Basis, NearItems, Popular, Reason, Rising, SourceActivity
from recsys.recommender.artifact import Artifact

MAX_TITLE_LENGTH = 80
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
            case NearItems(items):
                return "Near your " + " and ".join(f"“{self._names[item]}”" for item in items)
            case SourceActivity(network, topic):
                text = f"Fits your activity on {self._artifact.index.sources[network - 1]}"
                if topic is None:
                    return text
                words = self._artifact.text_model.top_words[topic][:TOPIC_WORDS]
                return f"{text}, on the topic: {', '.join(words)}"
            case Rising():
                return "Rising now"
            case Popular():
                return BY_BASIS[Basis.POPULAR]

    @cached_property
    def _names(self) -> list[str]:
        items = self._artifact.index.items
        return [
            name if len(name) <= MAX_TITLE_LENGTH else name[: MAX_TITLE_LENGTH - 1] + "…"
            for name in pc.coalesce(items[TITLE], items[ITEM]).to_pylist()
        ]

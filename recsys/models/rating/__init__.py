"""Raters by name, imported on first use."""

from pkgutil import resolve_name

from recsys.models.rating.base import Rater

NIGHTLY_RATERS = {
    "rlt": "rlt:Rlt",
    "rlt-paper": "rlt_paper:RltPaper",
}
BASELINE_RATERS = {
    "rt": "baselines:ResidualTraining",
    "svdpp": "baselines:SvdPlusPlus",
    "hcf": "baselines:HybridCF",
    "pmf": "baselines:PMF",
    "icf": "baselines:ItemCF",
}
RATERS = NIGHTLY_RATERS | BASELINE_RATERS


def rater_type(name: str) -> type[Rater]:
    return resolve_name(f"{__name__}.{RATERS[name]}")

"""The first `recsys demo` after installing, beside that of another checkout.

Each runs from a new copy of its package, with the bytecode that pip would write and no other cache.
Each checkout runs its own demo, and that of 0.1.0 has no baskets or named lists.
"""

import argparse
import compileall
import shutil
import tempfile
from pathlib import Path

import numpy as np
from watching import ROOT, last_record, stage_times, timed

SAMPLE_SECONDS = 3  # sampling memory slows the job


def first_demo(checkout: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        site, demo, caches = (Path(scratch, name) for name in ("site", "demo", "caches"))
        uncached = shutil.ignore_patterns("__pycache__")
        package = shutil.copytree(checkout / "recsys", site / "recsys", ignore=uncached)
        compileall.compile_dir(package, quiet=1)
        variables = {"XDG_CACHE_HOME": str(caches), "NUMBA_CACHE_DIR": ""}
        command = ["recsys", "demo", "--folder", demo]
        usage = timed(*command, checkout=site, every=SAMPLE_SECONDS, variables=variables)
        stages = stage_times(last_record(demo / "workspace"))
    print(f"{checkout}: {usage}; stages: {stages}", flush=True)
    return usage.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another checkout")
    parser.add_argument("--rounds", type=int, default=1, help="each runs both, in turn")
    options, ratios = parser.parse_args(), []
    for _ in range(options.rounds):
        ours = first_demo(ROOT)
        if options.against:
            ratios.append(first_demo(options.against) / ours)
    if ratios:
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1)
        print(f"The first demo is × {np.median(ratios):.2f} as fast as that{spread}")


if __name__ == "__main__":
    main()

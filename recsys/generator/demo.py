"""The demo's folder: a generated sample and a config for it."""

from importlib.resources import files
from pathlib import Path

from recsys.generator import Scale, generate


def write_demo(folder: Path, scale: Scale | None = None) -> Path:
    """Returns the config's path. A demo that is already there is left as it is."""
    config = folder / "demo.yaml"
    if not config.exists():
        generate(folder / "generated", scale or Scale())
        config.write_bytes(files(__package__).joinpath("demo.yaml").read_bytes())
    return config

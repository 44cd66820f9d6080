"""`bodl prepare`."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated

import structlog
from typer import Option

from bodl.broker import BrokerUnavailable, find_kafka
from bodl.errors import BodlError
from bodl.learner.presets import RECIPES
from bodl.learner.settings import PRESETS, ModelSettings
from bodl.paths import cache_dir
from bodl.read.settings import FieldKinds

log = structlog.get_logger()


def models_to_compile(preset: str) -> list[ModelSettings]:
    """One with every kind of field that the preset takes, and one for a table."""
    plain = ModelSettings(preset=preset)
    text = ("text",) if RECIPES[preset].sparse_linear else ()
    kinds = FieldKinds(time_field="time", entities=("entity",), text=text)
    return [replace(plain, kinds=kinds), plain]


def prepare(
    preset: Annotated[
        str | None,
        Option(metavar="|".join(PRESETS), help="Compile only for this.", show_default="all"),
    ] = None,
    jars: Annotated[bool, Option(help="Also fetch Kafka's jars, for the demo.")] = True,
) -> None:
    """Compile the kernels and fetch Kafka into the cache now, rather than on first use."""
    from bodl.core.side import joiner
    from bodl.native.cache import unsaved
    from bodl.task import warm_up

    models = [it for name in ([preset] if preset else PRESETS) for it in models_to_compile(name)]
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(find_kafka) if jars else None
        for model in models:
            warm_up(model, "compiled")
            if model is models[0]:
                joiner.warm_up()
            if unsaved:
                cause = next(iter(unsaved.values()))
                raise BodlError(
                    f"The kernels were compiled, but cannot be kept in {cache_dir()} "
                    f"({cause.strerror}), so every start would compile them again. Make room or "
                    "give permission there, or set BODL_CACHE_DIR to another folder."
                )
        try:
            if fetching:
                fetching.result()
        except BrokerUnavailable as error:
            log.warning("There will be no local Kafka", reason=str(error))
    log.info("Ready", seconds=round(time.monotonic() - began, 1))

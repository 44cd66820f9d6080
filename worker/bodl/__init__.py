"""A Kafka worker that learns while it serves. `BODL` and `BODLRegressor` are its library."""

from typing import TYPE_CHECKING, Any

from bodl.errors import BodlError

if TYPE_CHECKING:
    from bodl.model import BODL
    from bodl.regressor import BODLRegressor

__all__ = ["BODL", "BODLRegressor", "BodlError", "__version__"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # Numba takes half a second to import, which commands such as `bodl tail` should not pay.
    if name == "BODL":
        from bodl.model import BODL

        return BODL
    if name == "BODLRegressor":
        from bodl.regressor import BODLRegressor

        return BODLRegressor
    raise AttributeError(f"module 'bodl' has no attribute {name!r}")

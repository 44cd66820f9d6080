"""The quality figures that a model reports while it runs. See docs/reference/quality.md."""

import msgspec

_DOMINANT_SHARE = 0.85


class Quality(msgspec.Struct, frozen=True, kw_only=True):
    """None stands for a figure that is not known yet."""

    positive_class: str | None = None
    is_rare: bool = False  # Then its figures say more than accuracy does.
    flagged_share: float | None = None
    # Measured on the latest labels.
    labels: int = 0
    positives: int = 0
    accuracy: float | None = None  # Of all the classes.
    average_precision: float | None = None
    precision: float | None = None
    recall: float | None = None
    calibration_ratio: float | None = None
    calibration_error: float | None = None
    # Estimated for the events that wait for their labels.
    estimated_accuracy: float | None = None
    estimated_precision: float | None = None
    estimated_recall: float | None = None

    def known_figures(self) -> dict[str, float]:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if isinstance(value, float)}


def choose_positive(support: dict[str, float], flagged_classes: list[str]) -> tuple[str, bool]:
    """The class to report on, and whether it is rare, from the labels of at least two classes.

    It is the rarest one that the user flags, or else the second commonest.
    """
    ranked = sorted(support, key=lambda name: (-support[name], name))
    total = sum(support.values())
    if flagged := [name for name in ranked if name in flagged_classes]:
        return flagged[-1], support[flagged[-1]] < (1 - _DOMINANT_SHARE) * total
    return ranked[1], support[ranked[0]] > _DOMINANT_SHARE * total


class SideFigures(msgspec.Struct, frozen=True):
    """Of one side input, over the model's life."""

    role: str
    name: str
    records: int  # That were used.
    matches: int  # Events that its join had something for.
    rows: int  # Kept now.

"""Which rows are so near the source's end that their labels may not have had time to come."""

from dataclasses import dataclass


@dataclass
class LabelHorizon:
    """Only labels that are records of their own have a delay here. A label column is complete."""

    end_ms: int = 0  # The time of the last row or label.
    longest_delay_ms: int = 0

    def note_label(self, row_ms: int, label_ms: int) -> None:
        self.end_ms = max(self.end_ms, label_ms)
        self.longest_delay_ms = max(self.longest_delay_ms, label_ms - row_ms)

    def is_open(self, row_ms: int, timeout_s: float) -> bool:
        return self.end_ms - row_ms < min(self.longest_delay_ms, 1000 * timeout_s)

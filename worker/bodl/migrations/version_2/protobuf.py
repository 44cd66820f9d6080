"""Version 2 reads a Protobuf label alike with and without a labels topic."""

from bodl.sections import Section


def upgrade(sections: dict[str, Section]) -> None:
    """A worker puts the truth here once its replay is over."""
    sections["extract"].facts["has_labels_topic"] = False

"""In version 2 the library's waiting ids keep no answer."""

from bodl.sections import Section


def upgrade(sections: dict[str, Section]) -> None:
    if "library" in sections:
        facts = sections["library"].facts
        facts["pending_answers"] = [""] * len(facts["pending"])

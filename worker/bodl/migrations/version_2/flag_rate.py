"""A flag rate of version 2 goes by the last two events' times, and now by the median of many."""

from bodl.sections import Section


def upgrade(sections: dict[str, Section]) -> None:
    for rate in sections["decide"].facts["flag_rates"].values() if "decide" in sections else ():
        del rate["last_ms"]
        rate["unread_ms"] = []

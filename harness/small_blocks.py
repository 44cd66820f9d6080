"""Blocks so small that a short stream seals, moves and drops many."""

from bodl.core.join import answers, event_log
from bodl.storage import row_log


def shrink_blocks(set_attribute, size):
    set_attribute(event_log, "_BLOCK_WORDS", size // 8)
    set_attribute(answers, "_BLOCK_WORDS", size // 8)
    set_attribute(row_log, "BLOCK_BYTES", size)

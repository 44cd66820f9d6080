import pytest

from harness.small_blocks import shrink_blocks


@pytest.fixture
def small_blocks(monkeypatch):
    shrink_blocks(monkeypatch.setattr, 1024)

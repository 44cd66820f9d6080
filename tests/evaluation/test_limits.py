"""`bodl evaluate` rejects the rows of a file that a worker would reject, and counts them."""

import json

import pytest

from bodl.cli.main import execute

ROWS = "".join(f'{{"x": {row % 7}, "label": {row % 2}}}\n' for row in range(20))


def nested(depth):
    return '{"label": 1, "a":' + '{"a":' * (depth - 1) + "1" + "}" * depth


@pytest.mark.parametrize(
    ("line", "options", "rejected"),
    [
        (nested(32), [], 0),
        (nested(33), [], 1),
        (nested(5), ["--max-depth", "4"], 1),
        (nested(100), ["--max-depth", "100"], 0),
        (nested(5000), ["--max-depth", "200"], 1),
        ('{"label": 1, "a": "' + "x" * 9_000_000 + '"}', [], 1),
        ('{"label": 1, "' + "a" * 1024 + '": 1}', [], 0),
        ('{"label": 1, "' + "a" * 1025 + '": 1}', [], 1),
    ],
    ids=lambda value: str(len(value)) if isinstance(value, str) else str(value),
)
def test_a_row_past_a_limit_is_counted(tmp_path, capsys, line, options, rejected):
    path = tmp_path / "rows.jsonl"
    path.write_text(f"{ROWS}{line}\n{ROWS}")
    assert execute(["evaluate", str(path), "--json", *options]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["rejected"]) == (41, rejected)
    assert summary["scored"] + summary["unpredicted"] == 41 - rejected

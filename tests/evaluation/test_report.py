"""The report is one page that needs nothing else, and names from the data stay text in it."""

import re
from html.parser import HTMLParser

import pytest

from bodl.evaluation import evaluate
from bodl.evaluation.report import render_report
from bodl_producers import open_source
from tests.cli.helpers import bodl

MARKUP = "\"'></title></svg><script>x</script><img src=x>{name}&amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_the_page_holds_its_plots_figures_and_alerts(tmp_path):
    name = "recurring:rows=5000,period=4000"
    assert bodl("evaluate", name, "--report", tmp_path / "r.html").code == 0
    source = (tmp_path / "r.html").read_text(encoding="utf-8")
    page, summary = Page(source), evaluate(open_source(name)).summary()
    assert len(page.all("svg")) == 7 and len(page.all("polygon")) > 1
    assert f"{summary['accuracy']:.2%}" in page.text
    assert summary["alerts"] and all(alert["summary"] in page.text for alert in summary["alerts"])
    assert [link["href"] for link in page.all("a")] == [f"#{a['id']}" for a in page.all("article")]
    assert not re.search(r"src=|<link|<script|url\(|@import|https?:", source)


def test_names_from_the_data_stay_text():
    events = [
        {
            "features": {MARKUP: event["features"]["x1"] + 50 * (row >= 4000), "kind": MARKUP},
            "label": MARKUP + ("new" if row >= 4000 else event["label"]),
        }
        for row, event in enumerate(open_source("sea:rows=6000"))
    ]
    evaluation = evaluate(events)
    page = Page(render_report(MARKUP + "\x1b\u202e", evaluation))
    assert MARKUP + r"\x1b\u202e" in page.text
    assert any(MARKUP[:20] in alert["summary"] for alert in evaluation.alerts)
    assert page.all("script") == page.all("img") == []
    assert MARKUP + "new" in page.text


@pytest.mark.parametrize(("labels", "delay"), [("aa", 0), ("ab", 0), ("aaaa", 0), ("abab", 2)])
def test_the_shortest_streams_have_a_page_too(labels, delay):
    events = [{"id": str(i), "features": [i], "label": label} for i, label in enumerate(labels)]
    page = Page(render_report("short", evaluate(events, label_delay=delay)))
    points = " ".join(shape["points"] for shape in page.all("polyline") + page.all("polygon"))
    assert re.fullmatch(r"[\d., ]+", points)


def test_a_rare_class_leads_and_the_field_behind_it_is_named():
    events = [
        event | {"label": MARKUP if event["features"]["x1"] > 9.4 else "0"}
        for event in open_source("sea:rows=5000")
    ]
    evaluation = evaluate(events, label_delay=300)
    summary, text = evaluation.summary(), Page(render_report("rare", evaluation)).text
    assert (summary["positive_class"], summary["is_rare"]) == (MARKUP, True)
    assert text.index("Average precision") < text.index("Thresholds") < text.index("Accuracy over")
    assert re.search(r"by the final model\.\s+x1", text)
    live = summary["live_quality"]
    assert live["estimated_precision"] == pytest.approx(live["precision"], abs=0.2)

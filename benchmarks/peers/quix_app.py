"""An exactly-once Quix Streams app: copy|arf BOOTSTRAP GROUP INPUT OUTPUT COMMIT_INTERVAL_S."""

import sys
import tempfile

from quixstreams import Application
from river import forest


def classifier():
    model = forest.ARFClassifier(seed=1)

    def classify(event: dict) -> dict:
        features, label = event["features"], event["label"]
        probabilities = model.predict_proba_one(features)
        model.learn_one(features, label)
        prediction = max(probabilities, key=probabilities.get, default=None)
        return {"id": event["id"], "prediction": prediction, "probabilities": probabilities}

    return classify


def main(work: str, bootstrap: str, group: str, source: str, sink: str, interval_s: str) -> None:
    with tempfile.TemporaryDirectory() as state_dir:
        app = Application(
            bootstrap,
            consumer_group=group,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=float(interval_s),
            state_dir=state_dir,
            loglevel="WARNING",
        )
        frame = app.dataframe(app.topic(source))
        if work == "arf":
            frame = frame.apply(classifier())
        frame.to_topic(app.topic(sink))
        app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])

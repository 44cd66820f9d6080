"""From probabilities to classes over time: flag rates, and which events get reasons."""

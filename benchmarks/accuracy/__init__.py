"""How well bodl predicts and alerts."""

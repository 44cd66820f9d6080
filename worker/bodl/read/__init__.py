"""From bytes or Python values to inputs: ids, features and labels."""

"""The learner's long memory: boosted trees, refitted now and then on a sample of all labels."""

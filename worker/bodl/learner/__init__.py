"""Records in, probabilities out. Knows no Kafka, file or clock."""

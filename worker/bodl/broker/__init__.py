"""A Kafka broker for the demo and the tests."""

from bodl.broker.cluster import LocalCluster
from bodl.broker.distribution import BrokerUnavailable, find_kafka
from bodl.broker.fallbacks import Broker, open_broker

__all__ = ["Broker", "BrokerUnavailable", "LocalCluster", "find_kafka", "open_broker"]

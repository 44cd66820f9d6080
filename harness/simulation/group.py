"""The group coordinator: the classic protocol, with static members and the range assignor.

It tells a consumer "assign", "revoke", "lost" or "fenced", which that hears at a later poll.
"""

import itertools


class Group:
    def __init__(self, scheduler, partition_counts):
        self._scheduler, self._partition_counts = scheduler, partition_counts
        self.generation = 0
        self.members = {}  # The consumer that holds each instance id.
        self.assignments = {}  # By instance id: topics and partitions.
        self._joined = None  # During a rebalance, the instance ids that are ready for its end.
        self._member_ids = itertools.count(1)

    @property
    def is_stable(self):
        return self._joined is None

    def accepts(self, member_id, generation):
        """Whether offsets may be committed with this proof. Ownership is not looked at."""
        is_member = any(it.member_id == member_id for it in self.members.values())
        return is_member and generation == self.generation

    def join(self, consumer):
        name = consumer.instance_id
        holder = self.members.get(name)
        if holder is not consumer:
            if holder and consumer.member_id:
                consumer.tell("fenced")
                return
            consumer.member_id = next(self._member_ids)
            self.members[name] = consumer
            if holder:
                holder.tell("fenced")
                if self._joined is None:  # It takes the other's place with no rebalance.
                    consumer.tell("assign", self.generation, self.assignments[name])
                    return
        self.rebalance(ready=name)

    def remove(self, consumer):
        if self.members.get(consumer.instance_id) is consumer:
            del self.members[consumer.instance_id]
            consumer.tell("lost")
            self.rebalance()

    def expect_silence(self, process, session_s):
        """The process has stopped sending heartbeats, for now or for good."""

        def expire():
            for consumer in list(self.members.values()):
                if consumer.process is process and not process.is_running:
                    self._scheduler.note(process.name, "is removed from the group")
                    self.remove(consumer)

        self._scheduler.after(session_s, expire)

    def rebalance(self, ready=None):
        if self._joined is None:
            self._joined = set()
            for name, consumer in self.members.items():
                if name != ready:
                    consumer.tell("revoke")
        self._joined = (self._joined | {ready}) & self.members.keys()
        if len(self._joined) == len(self.members):
            self._assign()

    def _assign(self):
        self.generation, self._joined, self.assignments = self.generation + 1, None, {}
        for rank, (name, consumer) in enumerate(sorted(self.members.items())):
            places = self.assignments[name] = []
            for topic in consumer.subscription:
                share, extra = divmod(self._partition_counts[topic], len(self.members))
                first = rank * share + min(rank, extra)
                places += [(topic, first + it) for it in range(share + (rank < extra))]
            consumer.tell("assign", self.generation, places)

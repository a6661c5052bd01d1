"""Which node fetches a coming task's images, and which gets a queued rollout. No node is ever left idle for this.

Each coming task is given to one node, which fetches its images ahead. A node with a free slot then takes, in order:

1. a retry, or a rollout that has waited too long;
2. a rollout whose images it has, or that needs none;
3. a rollout whose images no node has;
4. the same from a few more groups, as far as the schedule admits them;
5. the oldest rollout, whose images it must then fetch too.

What a node has is judged from what it was given, so nodes report nothing. A wrong guess costs only a fetch.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable

from cachetools import LRUCache

from clawtree.actors.buffer.assignment import Assignment
from clawtree.bench.tasks.task import Task, TaskSet, environments_of
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import Environment

LONGEST_WAIT_S = 60
"""How long a rollout may be kept for another node, and how long a silent node counts as present."""
MOST_QUEUED_GROUPS = 64
REMEMBERED_IMAGES = 16384
FEW_NODES = 4
PAUSE_PER_NODE_S = 0.05

Coming = Callable[[int], Iterable[tuple[TaskSet, int]]]
"""Return where the next tasks are, up to this many, without drawing them."""


class Placement:
    """The buffer's view of its nodes' image caches."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_seen: dict[str, float] = {}
        self._holders: LRUCache[Hashable, set[str]] = LRUCache(REMEMBERED_IMAGES)
        self._passed_over: dict[tuple[str, int], float] = {}
        """When each queued group was first kept for another node."""
        self._fetchers: dict[tuple[int, int], str | None] = {}
        """The node that fetches each coming task, by its task set's id and its index."""
        self._next_look = 0.0
        self._untold: defaultdict[str, deque[Environment]] = defaultdict(lambda: deque(maxlen=MOST_QUEUED_GROUPS))

    @property
    def pause_s(self) -> float:
        """The time between two looks at the coming tasks. Each takes longer with more nodes, and more nodes ask."""
        return min(max(len(self._last_seen) - FEW_NODES, 0) * PAUSE_PER_NODE_S, LONGEST_WAIT_S / 2)

    def take(self, queue: deque[Assignment], node: str, extend: Callable[[], bool]) -> Assignment | None:
        """Take a node's next rollout from the queue. `extend` queues more, and returns whether it may have."""
        nodes = self._nodes_with(node)
        position = self._best(queue, node, nodes)
        while position is None and len(_groups(queue)) < min(2 * len(nodes), MOST_QUEUED_GROUPS) and extend():
            position = self._best(queue, node, nodes)
        if not queue:
            return None
        assignment = queue[position or 0]
        del queue[position or 0]
        if images := _images_of(assignment.task):
            self._holders.setdefault(images, set()).add(node)
        if self._passed_over:
            self._passed_over = {group: self._passed_over[group] for group in _groups(queue) & set(self._passed_over)}
        return assignment

    def to_fetch(self, node: str, count: int, coming: Coming) -> list[Environment]:
        """Return the environments that a node should begin to fetch, to be about `count` tasks ahead."""
        self._last_seen[node] = self._clock()
        if self._clock() >= self._next_look:
            self._next_look = self._clock() + self.pause_s
            self._look_ahead(self._nodes_with(node), count, coming)
        return list(self._untold.pop(node, ()))

    def _look_ahead(self, nodes: set[str], count: int, coming: Coming) -> None:
        """Give each coming task that has no node yet to one."""
        wanted = [(tasks, index) for tasks, index in coming(count * len(nodes)) if _needs_fetching(tasks)]
        places = {(id(tasks), index): tasks for tasks, index in wanted}
        self._fetchers = {place: fetcher for place, fetcher in self._fetchers.items() if place in places}
        for place, tasks in places.items():
            if place not in self._fetchers:
                self._fetchers[place] = self._give_out(tasks, place[1], nodes)

    def _give_out(self, tasks: TaskSet, index: int, nodes: set[str]) -> str | None:
        """Choose the node that fetches a task: the least busy of those that had its images, or else of all."""
        try:
            task = tasks[index]
        except InputError:  # It is dealt with when it is drawn.
            return None
        images = _images_of(task)
        if not images:
            return None
        holders = self._holders.setdefault(images, set())
        loads = Counter(self._fetchers.values())
        node = min(sorted(holders & nodes or nodes), key=loads.__getitem__)
        holders.add(node)
        self._untold[node] += environments_of(task)
        return node

    def _best(self, queue: deque[Assignment], node: str, nodes: set[str]) -> int | None:
        now = self._clock()
        unclaimed = None
        for position, assignment in enumerate(queue):
            images = _images_of(assignment.task)
            if len(nodes) == 1 or not images or assignment.retry:
                return position
            holders = self._holders.get(images, set()) & nodes
            since = self._passed_over.setdefault((assignment.phase, assignment.group), now)
            if node in holders or now > since + LONGEST_WAIT_S:
                return position
            if not holders and unclaimed is None:
                unclaimed = position
        return unclaimed

    def _nodes_with(self, node: str) -> set[str]:
        """Note that a node is present, and return all that are."""
        now = self._clock()
        self._last_seen[node] = now
        return {each for each, seen in self._last_seen.items() if now <= seen + LONGEST_WAIT_S}


def _groups(queue: deque[Assignment]) -> set[tuple[str, int]]:
    return {(assignment.phase, assignment.group) for assignment in queue}


def _needs_fetching(tasks: TaskSet) -> bool:
    return "image" in tasks.needs or "service" in tasks.needs


def _images_of(task: Task) -> tuple[str, ...]:
    """Return names for all that a node must fetch for a task. Each task's build is taken to be its own."""
    names = []
    for environment in environments_of(task):
        for each in (environment, *environment.services.values()):
            names += [task.id if each.build else each.image, each.requirements]
    return tuple(filter(None, names))

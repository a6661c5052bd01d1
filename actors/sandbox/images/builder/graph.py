"""A build as a graph: each node is an image, made by one action on its parent.

A node's key follows from its parent's and its action's, before anything runs. So tasks that begin alike share their
first nodes, and a node that the cache has needs none of those that it was copied from.
"""

from dataclasses import asdict, dataclass, field, replace

from clawtree.actors.sandbox.images.builder.context import digest_files
from clawtree.actors.sandbox.images.builder.copier import Order
from clawtree.actors.sandbox.images.cache import key_of
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.store import Step
from clawtree.core.reading.dockerfile import Instruction
from clawtree.core.sandboxing import Files


@dataclass(frozen=True)
class Base:
    """An image that is pulled."""

    entry: Entry

    @property
    def key(self) -> str:
        return str(self.entry.data["id"])


@dataclass(frozen=True)
class Copy:
    """A COPY, an ADD or a WORKDIR."""

    order: Order
    origin: "Node | Files" = field(default_factory=dict)
    """The image or the files in which its sources are."""

    @property
    def key(self) -> str:
        origin = self.origin
        return key_of(asdict(self.order), origin.key if isinstance(origin, Node) else digest_files(origin))


@dataclass(frozen=True)
class Mount:
    """What a RUN sees at one path, which its layer does not keep."""

    target: str
    writable: bool
    content: Copy | None = None
    """What it starts as. Without that, it is an empty folder."""
    shared_as: str = ""
    """The name under which later steps of the same build find it again."""


@dataclass(frozen=True)
class Run:
    """A RUN."""

    step: Step
    mounts: tuple[Mount, ...] = ()

    @property
    def key(self) -> str:
        mounts = [(asdict(replace(mount, content=None)), mount.content and mount.content.key) for mount in self.mounts]
        return key_of(asdict(self.step), mounts)


@dataclass(frozen=True)
class Derived:
    """An image that is built."""

    key: str
    parent: "Node"
    action: Copy | Run
    instruction: Instruction


Node = Base | Derived


def derive(parent: Node, action: Copy | Run, instruction: Instruction) -> Derived:
    return Derived(key_of(parent.key, action.key), parent, action, instruction)

"""What the contract suite and the fault sweep know of a driver. docs/testing.md says how to add one."""
from .csi.controller import Controller


class Site:
    """The storage behind one driver, empty when it is entered as a context.

    A subclass sets these, at the latest in __enter__:

    backend, driver_name  what --backend takes, and the name that the driver then reports
    size                  a size in bytes that a volume gets exactly, as does twice that
    controller_options    for rig.csi.Controller: config, env or args
    """
    # Of PUBLISH_UNPUBLISH_VOLUME, GET_CAPACITY, CREATE_DELETE_SNAPSHOT, LIST_SNAPSHOTS and CLONE_VOLUME,
    # those that the driver advertises. Tests are chosen by this, and one of them compares the two.
    offers = frozenset()
    parameters = {}  # of a StorageClass
    topology = {}  # the segments of a place in which volumes can be made
    needs_guest = False  # then it is made with the guest and a rig.Node
    replicas = True  # two controllers may run at once

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def controller(self):
        """A context that gives a started controller."""
        return Controller(self.backend, **self.controller_options)

    def volumes(self):
        """The handles of the volumes that are there."""
        raise NotImplementedError

    def leftovers(self):
        """A list with an item for everything that the driver has made and not removed."""
        raise NotImplementedError

    # Only for storage that holds other people's volumes, which volumes() and leftovers() leave out

    foreign = frozenset()  # the ids of their volumes and snapshots

    def unique(self, name):
        """What a test's name for a volume or snapshot becomes."""
        return name

    def client(self, controller):
        """What the tests call that controller through."""
        return controller

    # Only for a driver that attaches volumes

    node_id = None

    def add_node(self):
        """The id of a second node that can have the volumes of the first."""
        raise NotImplementedError


class ServerSite(Site):
    """The same for a driver that asks a server. It sets `faults`, the faults.Plan of the server's double.

    That is all that the fault sweep needs. The rest lets it try more and look closer.
    """
    variants = (None,)  # of the server
    own_faults = {}  # by name; the sweep adds kill -9
    timeout = None  # the fault of a request that is not answered in time
    impatient_options = None  # a method that gives controller_options under which that takes little time
    outage = None  # each fault also strikes this many requests in a row
    stride = 1  # the sample strikes one request in so many
    races = False  # one more fault: another replica does the whole operation before that request
    settles_at_once = True  # else a failed call may need several repeats, which go to another replica

    @classmethod
    def for_sweep(cls, variant):
        return cls()

    def can_be_struck(self, request):
        return True

    def copy_parameters(self):
        """If there are such: the parameters that make a snapshot, and a volume, a full copy of its source."""

    def plant(self, name, attached):
        """May lay down a volume behind the driver's back, and then returns its handle and size."""

    def fill(self, handle):
        """May write to a volume, and then returns what audit() is to find in it and in its copies."""

    def before_operation(self):
        pass

    def audit(self, scene):
        """Asserts that the server holds what the sweep.Scene expects, beyond what CSI shows of it."""

    def is_usual(self, verb, count):
        """Whether an operation such as "create" may take that many requests if none fails."""
        return count > 0

"""Share search structures between the versions of a collection, which are built on first use."""


class VersionedCache[Value]:
    """A value that stays valid for the later versions of a collection, but not for the earlier ones.

    A later version sees even a value that is set after it was derived. Otherwise a thread that keeps adding
    rows would make every search repeat the build.
    """

    def __init__(self, value: Value) -> None:
        self._version, self._own_value = 0, value
        self._latest = [(0, value)]  # one cell, shared by a linear chain of versions
        self._unclaimed_successor = [True]  # `list.pop` is atomic

    def get_value(self) -> Value:
        version, value = self._latest[0]
        return value if version <= self._version else self._own_value

    def set_value(self, value: Value) -> None:
        self._own_value = value
        if self._version >= self._latest[0][0]:
            self._latest[0] = (self._version, value)

    def derive_version(self) -> "VersionedCache[Value]":
        """Return the cache of a changed collection. A second one holds other rows, and starts a new chain."""
        derived = VersionedCache(self.get_value())
        try:
            self._unclaimed_successor.pop()
        except IndexError:
            return derived
        derived._version, derived._latest = self._version + 1, self._latest
        return derived

"""Workers on Ray. They behave as local ones do, and Ray itself is imported only to connect."""

from parlzoo.cluster.connecting import Cluster, check_settings, connect
from parlzoo.cluster.remote import RemoteWorker

__all__ = ["Cluster", "RemoteWorker", "check_settings", "connect"]

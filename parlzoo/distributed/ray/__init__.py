"""Workers on Ray. They behave as local ones do, and Ray itself is imported only to connect."""

from parlzoo.distributed.ray.connection import Cluster, check_settings, connect
from parlzoo.distributed.ray.remote import RemoteWorker

__all__ = ["Cluster", "RemoteWorker", "check_settings", "connect"]

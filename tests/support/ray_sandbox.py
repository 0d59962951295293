"""Runs Ray's tests where there is only loopback, and starts a cluster whose nodes can't see the user's files."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

# New user, network and process namespaces: nothing can leave, and nothing outlives the test.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_SET_FLAGS, _UP = 0x8914, 1


def raise_loopback():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def attempts_to_leave():
    """The kernel counts each packet or connection for which it has no route."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


def serve_two_nodes(scratch, hidden):
    """In a mount namespace of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "none", hidden], check=True)
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(scratch),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="nowhere",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    second = cluster.add_node(num_cpus=1)
    raylet = second.all_processes["raylet"][0].process.pid
    (scratch / "cluster.tmp").write_text(json.dumps({"address": cluster.address, "second_raylet": raylet}))
    (scratch / "cluster.tmp").rename(scratch / "cluster.json")
    time.sleep(3600)


if __name__ == "__main__":
    serve_two_nodes(Path(sys.argv[1]), sys.argv[2])

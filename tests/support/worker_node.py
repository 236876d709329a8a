"""Usage: worker_node.py GCS_ADDRESS GPUS. Adds a node to a cluster that listens on loopback only.

`ray start --address` is for clusters that listen on the network. This starts a node the way that
Ray's own test clusters do.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    parameters = RayParams(
        gcs_address=sys.argv[1],
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=int(sys.argv[2]),
        object_store_memory=300_000_000,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
    )
    node = Node(parameters, head=False)
    print("Ray runtime started")
    signal.pause()

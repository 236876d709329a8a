"""A cloud that refuses every node, as EC2 does to an account with no quota for GPUs."""

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException


class OutOfQuota(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments, **options):
        said = "You have requested more vCPU capacity than your current vCPU limit of 0 allows."
        raise NodeLaunchException("VcpuLimitExceeded", said, None)

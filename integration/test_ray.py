"""distribute() and to_ray() on a real cluster. The cases are in frameworks/ray_cases.py, cut off from the network."""

import pytest

from integration.frameworks.offline import run_offline


@pytest.mark.timeout(900)
def test_on_a_cluster_of_two_nodes():
    arguments = ["--timeout=240", "--tb=short", "--show-capture=no", "--disable-warnings", "--durations=8"]
    print(run_offline("-m", "pytest", *arguments, "integration/frameworks/ray_cases.py", timeout_seconds=850))

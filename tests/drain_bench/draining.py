"""Runs one `kubectl drain`, and reads from its output for how long nodeward held each Pod."""

import re
import time
from dataclasses import dataclass

from tests.drain_bench.workloads import STUCK
from tests.kind import shop
from tests.support.kind import CommandError, drain_arguments

_ASKED = re.compile(r"evicting pod \S+/(\S+)")
_HELD = re.compile(r'error when evicting pods/"(\S+)".*admission webhook "\S+\.nodeward\.io"')


@dataclass(frozen=True)
class Drain:
    seconds: float
    held: dict[str, float]  # by Deployment: from the drain's start until we let its Pod go


def drain(cluster, node, *, protected):
    # Unprotected, it would never end. So do what its operator then does, and delete that one Pod.
    others = [] if protected else [f"--pod-selector=app!={STUCK}"]
    start, said, refused, held = time.monotonic(), [], set(), {}
    with cluster.kubectl_in_background(*drain_arguments(node), *others) as process:
        for line in process.stdout:
            said.append(line)
            if match := _HELD.match(line):
                refused.add(match[1])
            elif (match := _ASKED.match(line)) and match[1] in refused:
                refused.remove(match[1])
                held[match[1].rsplit("-", 2)[0]] = time.monotonic() - start
        if process.wait():
            raise CommandError("".join(said))
    if not protected:
        stuck = [f"--selector=app={STUCK}", f"--field-selector=spec.nodeName={node}"]
        cluster.kubectl("delete", "pods", f"--namespace={shop.NAMESPACE}", *stuck)
    return Drain(time.monotonic() - start, held)

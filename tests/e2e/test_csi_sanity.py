"""The CSI project's own conformance suite, against each back end's controller and node service."""
import pytest

from rig.csi.installation import BACKENDS, make_site
from rig.csi.sanity import counts, run_sanity
from rig.pool.site import Site as PoolSite

pytestmark = pytest.mark.sidecars


@pytest.mark.parametrize("access", ["mount", "block"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_csi_sanity_passes(guest, node, csi_node, csi_controller, backend, access):
    with make_site(backend, guest, node.name) as site:
        agent = csi_node([site])
        controller = csi_controller(backend, kubeconfig=node.cluster.kubeconfig(), **site.controller_options)
        status, output = run_sanity(guest, site, controller.socket, agent.client().socket,
                                    testvolumeaccesstype=access)
        assert status == 0, output
        print(counts(output))
        assert counts(output)["Passed"] > 0
        assert not site.leftovers()


@pytest.mark.parametrize("access", ["mount", "block"])
def test_csi_sanity_passes_on_a_pool(guest, node, access):
    with PoolSite(guest, node) as site, site.controller() as agent:
        status, output = run_sanity(guest, site, agent.socket, agent.client().socket, agent.kubelet_dir,
                                    testvolumeaccesstype=access)
        assert status == 0, output
        print(counts(output))
        assert counts(output)["Passed"] > 0
        assert not site.leftovers()

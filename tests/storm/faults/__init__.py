"""The faults. Each is a generator that yields the seconds for which it lasts before it goes on."""
from . import agent, by_hand, cluster, drives, hangs, nodes

# How many of a hundred faults are of each kind.
SHARES = {
    agent.kill: 14, agent.partition: 7, agent.fill_state_directory: 4, agent.damage_record: 3,
    agent.change_config: 4,
    cluster.restart_apiserver: 1, cluster.compact_etcd: 2, cluster.restore_etcd: 1,
    cluster.force_delete_pv: 8,
    drives.rename_link: 4, drives.retarget_link: 5, drives.double_link: 3, drives.grow_disk: 3,
    drives.detach_drive: 5, drives.change_identity: 6, drives.write_under_mount: 4,
    nodes.register_node_anew: 3, nodes.lose_records: 4, nodes.reinstall_node: 2, nodes.rename_node: 2,
    nodes.rename_node_and_lose_records: 1,
    by_hand.make_pv_on_bound: 4, by_hand.make_pv_on_free: 4, by_hand.write_on_offer: 2,
    hangs.hang_disks: 1, hangs.hang_wipes: 1, hangs.freeze_volumes: 1, hangs.freeze_records: 1,
}


def deal(dice, only=None):
    """Endless faults: first one of each kind, then shuffled hundreds. `only` names the kinds to keep."""
    kinds = [fault for fault in SHARES if not only or fault.__name__ in only]
    deck = list(kinds)
    while True:
        dice.shuffle(deck)
        yield from deck
        deck = [fault for fault in kinds for _ in range(SHARES[fault])]

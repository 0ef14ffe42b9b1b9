#!/bin/bash
# Usage: unshare --mount --propagation slave pod.sh ROOT BINARY CONFIG DISKS SECRETS [ARGUMENT...]
# Runs BINARY with the filesystem that the example's pod has: its three volumes, its service account,
# and of the host's other mounts and /run nothing.
set -euo pipefail
root=$1 binary=$2 config=$3 disks=$4 secrets=$5
shift 5

share() {
    mkdir -p "$root$2"
    mount --rbind -o "${3:-rw}" "$1" "$root$2"
}

mount -t tmpfs -o mode=755 pod "$root"
for path in /usr /bin /sbin /lib /lib64 /etc/alternatives; do
    if [[ -e $path ]]; then
        share "$path" "$path" ro
    fi
done
for path in /dev /proc /sys; do
    share "$path" "$path"
done
mkdir -p "$root"/{run,tmp,var,host}
ln -s ../run "$root/var/run"
share "$config" /etc/provisioner/config ro
share "$secrets" /run/secrets/kubernetes.io/serviceaccount ro
share "$disks" /mnt/disks
touch "$root/diskwarden"
mount --bind -o ro "$binary" "$root/diskwarden"

cd "$root"
pivot_root . host
umount --lazy /host
rmdir /host
cd /
TMPDIR=/tmp exec /diskwarden "$@"

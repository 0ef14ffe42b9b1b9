#!/bin/bash
# Usage: unshare --mount --uts --ipc --pid --fork --mount-proc kubelet.sh DIRECTORY KUBELET [ARGUMENT...]
# Runs containerd and the kubelet where they can change nothing of the machine: their state, logs,
# /dev and /mnt are in DIRECTORY, and sysctls and cgroups are read-only.
set -euo pipefail
directory=$1
shift

mount -t tmpfs run /run
mount --bind "$directory/lib" /var/lib
mount --bind "$directory/log" /var/log
mount --bind "$directory/mnt" /mnt

cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,fd,stdin,stdout,stderr} "$directory/dev"
mkdir "$directory"/dev/{pts,shm,mqueue}
ln -s pts/ptmx "$directory/dev/ptmx"
mount --bind "$directory/dev" /dev
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts

for path in $(findmnt --list --noheadings --output TARGET --submounts /sys); do
    mount -o remount,bind,ro "$path"
done
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# The kubelet insists on these values, so it is shown files that hold them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp /run/sysctl.XXXXXX)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

containerd --config "$directory/containerd.toml" &
until [[ -S /run/containerd/containerd.sock ]]; do
    kill -0 $!
    sleep 0.1
done
ctr --namespace k8s.io images import "$directory/images.tar"
"$@" &
# As the namespace's init, this shell reaps the containers' shims, and takes all with it when it ends.
wait -n

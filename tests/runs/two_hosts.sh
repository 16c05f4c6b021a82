#!/usr/bin/env bash
# Usage: unshare -rmn bash two_hosts.sh TORCHRUN COMMAND...
# Runs COMMAND on two ranks in the directory "first" and on one in "second", in separate network namespaces.
set -euo pipefail
torchrun=$1
shift

mount -t tmpfs tmpfs /run
ip netns add first
ip netns add second
ip link add veth0 netns first type veth peer name veth0 netns second

# As on Debian and Ubuntu, the name of the first host resolves to loopback on that host.
echo "127.0.1.1 head" >first/hosts
echo "10.77.0.1 head" >second/hosts

hosts=(first second)
for node in 0 1; do
  host=${hosts[node]}
  echo "127.0.0.1 localhost $(hostname)" >>"$host/hosts"
  ip -n "$host" address add "10.77.0.$((node + 1))/24" dev veth0
  ip -n "$host" link set veth0 up
  ip -n "$host" link set lo up
done
for node in 0 1; do
  ip netns exec "${hosts[node]}" sh -c 'cd "$0" && mount --bind hosts /etc/hosts && exec "$@"' "${hosts[node]}" \
    "$torchrun" --nnodes=2 --node-rank=$node --nproc-per-node=$((2 - node)) --master-addr=head --no-python "$@" &
done
wait -n
wait -n

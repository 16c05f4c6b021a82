#!/usr/bin/env bash
# Usage: unshare --mount --net --uts --pid --fork --mount-proc bash start_slurm.sh DIRECTORY COMMAND...
# Starts munge, a Slurm controller and two nodes, and runs COMMAND on the controller's host. Each node has its own
# network namespace and host name. The daemons end with the PID namespace, and reach no other network.
set -euo pipefail
directory=$1
shift

mount -t tmpfs tmpfs /run
hosts=(head node1 node2)
echo "127.0.0.1 localhost" >"$directory/hosts"
for index in 0 1 2; do echo "10.78.0.$((index + 1)) ${hosts[index]}" >>"$directory/hosts"; done
mount --bind "$directory/hosts" /etc/hosts
hostname head

ip link set lo up
ip link add bridge0 type bridge
ip address add 10.78.0.1/24 dev bridge0
ip link set bridge0 up
for index in 1 2; do
  node=${hosts[index]}
  ip netns add "$node"
  ip link add "$node" type veth peer name eth0 netns "$node"
  ip link set "$node" master bridge0 up
  ip -n "$node" address add "10.78.0.$((index + 1))/24" dev eth0
  ip -n "$node" link set eth0 up
  ip -n "$node" link set lo up
done

mkdir /run/munge
mungekey --create --keyfile="$directory/munge.key"
munged --force --key-file="$directory/munge.key" --log-file="$directory/munged.log" --seed-file="$directory/munge.seed"

export SLURM_CONF=$directory/slurm.conf
mkdir "$directory/state"
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=$directory/state
SlurmdSpoolDir=$directory/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=$directory/slurmctld.log
SlurmdLogFile=$directory/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
MpiDefault=none
# A requeued job waits until its credential has expired.
AuthInfo=cred_expire=10
NodeName=node[1-2] CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
slurmctld
for node in node1 node2; do
  nsenter --net="/run/netns/$node" unshare --uts sh -c 'hostname "$0" && exec slurmd' "$node"
done
timeout 60 sh -c 'until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do sleep 0.5; done'
"$@"

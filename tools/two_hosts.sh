#!/bin/sh
# two_hosts.sh COMMAND...: runs an Open MPI job on two "machines", which are network namespaces with
# a virtual cable between them. It needs root and iproute2.
set -eu

# mpirun calls this in place of ssh. Each namespace is named after its address.
if [ "$1" = --enter ]; then
  host=$2
  shift 2
  exec ip netns exec "plait-$host" unshare --uts sh -c "hostname host${host##*.}; $*"
fi

first=10.77.0.1
second=10.77.0.2
trap 'ip netns delete "plait-$first"; ip netns delete "plait-$second"' EXIT
for host in $first $second; do ip netns add "plait-$host"; done
ip link add cable netns "plait-$first" type veth peer name cable netns "plait-$second"
for host in $first $second; do
  ip -netns "plait-$host" address add "$host/24" dev cable
  for link in lo cable; do ip -netns "plait-$host" link set $link up; done
done

ip netns exec "plait-$first" mpirun.openmpi --allow-run-as-root \
  --mca plm_rsh_agent "$(realpath "$0") --enter" \
  -n 2 --host $first,$second --bind-to none "$@"
ip -netns "plait-$second" -statistics link show cable

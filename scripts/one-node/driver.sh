# shellcheck shell=bash
# The driver of scripts/with-cluster for machines without Docker. It runs real Kubernetes from packages.
#
# The node has process, mount, network and cgroup namespaces of its own, with no route out. Killing
# its first process ends all of it, and the host keeps no rule, mount or address.

NODE_PID=
NODE_CGROUPS=()

# Retries a command until it succeeds, for up to 120 s.
wait_until() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || { tail -n 15 "$STATE_DIRECTORY"/*.log >&2; exit_with_error "timed out after 120 s waiting for: $*"; }
    sleep 0.2
  done
}

run_in_cluster() {
  nsenter --target "$NODE_PID" --net -- "$@"
}

run_ctr() {
  nsenter --target "$NODE_PID" --pid --mount --net -- ctr --namespace k8s.io "$@"
}

load_image() {
  run_ctr images import - <"$1" >/dev/null
}

# The kubelet manages the root of each hierarchy, so it gets its own root under this process's cgroup.
create_cgroups() {
  local controllers path group setting
  while IFS=: read -r _ controllers path; do
    [ -n "$controllers" ] || continue
    group=/sys/fs/cgroup/${controllers#name=}${path%/}/sluice-$$
    mkdir "$group"
    NODE_CGROUPS+=("$group")
    for setting in cpuset.cpus cpuset.mems; do
      [ ! -e "$group/$setting" ] || cat "${group%/*}/$setting" >"$group/$setting"
    done
  done </proc/self/cgroup
}

# The node can pull nothing, so one image made of this machine's programs is both the pod sandbox
# and Redis.
build_toolbox_image() {
  local files=$STATE_DIRECTORY/toolbox/root redis=$TOOLS_DIRECTORY/redis/bin/redis-server library
  [ -e "$redis" ] || redis=$(command -v redis-server)
  install -D --target-directory "$files/bin" "$(command -v busybox)" "$redis" "${redis%-server}-cli"
  ln -s busybox "$files/bin/sh"
  { ldd "$redis" && ldd "${redis%-server}-cli"; } | while read -r library _ path _; do
    case $library in
    /*) install -D "$library" "$files$library" ;;
    *) [ ! -e "$path" ] || install -D "$path" "$files/lib/$library" ;;
    esac
  done
  "$ROOT/scripts/build-image" sluice-toolbox "$ROOT/scripts/one-node/Dockerfile" "$STATE_DIRECTORY/toolbox"
}

start_cluster() {
  local version launcher
  version=$(sed -n 's/^appVersion: //p' "$ROOT/charts/sluice/Chart.yaml")
  # shellcheck disable=SC2034 # scripts/with-cluster reads it
  HELM_FLAGS=(--set "redis.image.repository=sluice-toolbox,redis.image.tag=$version")
  build_toolbox_image
  create_cgroups
  (
    for group in "${NODE_CGROUPS[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
    # If this script is killed outright, the kernel ends the node.
    exec setpriv --pdeathsig KILL unshare --fork --kill-child --pid --mount-proc --net --uts --ipc \
      --cgroup "$ROOT/scripts/one-node/init" "$STATE_DIRECTORY" "sluice-toolbox:$version"
  ) </dev/null >"$STATE_DIRECTORY/init.log" 2>&1 &
  launcher=$!
  disown
  wait_until test -e "$STATE_DIRECTORY/started"
  NODE_PID=$(pgrep --parent $launcher)

  export SLUICE_RESTART_API_SERVER="nsenter --target $NODE_PID --pid --mount kill -KILL \$(cat $STATE_DIRECTORY/kube-apiserver.pid)"

  wait_until run_ctr version
  load_image "$ROOT/target/images/sluice-toolbox.tar"
  wait_until run_in_cluster kubectl wait --for condition=Ready node/node --timeout 5s
  wait_until run_in_cluster kubectl get serviceaccount default
  # The node has no provisioner, so the ledger's volume is made here.
  install -d -m 777 "$STATE_DIRECTORY/volume"
  run_in_cluster kubectl create --filename - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: ledger}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: "$STATE_DIRECTORY/volume"}}
END
}

delete_cluster() {
  local group
  [ -z "$NODE_PID" ] || kill -KILL "$NODE_PID" || true
  for group in "${NODE_CGROUPS[@]}"; do
    wait_until find "$group" -depth -type d -delete
  done
}

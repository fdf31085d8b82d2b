# shellcheck shell=bash
# Variables and functions that every script sources.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS_DIRECTORY=$ROOT/target/tools
export PATH=$TOOLS_DIRECTORY/bin:$PATH:/usr/sbin:/sbin

print_step() {
  printf '\n==> %s\n' "$*" >&2
}

exit_with_error() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

run_as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_docker_running() {
  docker info >/dev/null 2>&1
}

# Prints the type of temporary cluster that this machine can run, or exits with the names of the missing programs.
detect_cluster_type() {
  if is_docker_running && command -v kind >/dev/null; then
    echo kind
  elif [ "$(id -u)" = 0 ] && [ -d /sys/fs/cgroup/memory ]; then
    echo one-node
  else
    exit_with_error "no cluster can be started: start Docker and install kind (https://kind.sigs.k8s.io)," \
      "or run as root on a Debian host with cgroup v1"
  fi
}

# shellcheck shell=bash
# Starts three shops with a sidecar each on loopback. They stop when the script that sources this file
# exits. That script must put the programs on PATH, and set POLICIES to the path of a manifest file.

log_directory=$(mktemp -d)
process_ids=()
stop_processes() {
  kill "${process_ids[@]}" 2>/dev/null || true
  wait
  rm -r "$log_directory"
}
trap stop_processes EXIT
trap 'exit 130' INT TERM HUP

start_process() {
  "$@" >"$log_directory/${#process_ids[@]}" 2>&1 &
  process_ids+=($!)
}

send_requests() {
  shop visit "http://127.0.0.1:1738"{1,2,3}"$1" "${@:2}"
}

run_stock_command() {
  sluice stock "$@" --url http://127.0.0.1:17401
}

has_quorum() {
  local metrics
  metrics=$(exec 3<>"/dev/tcp/127.0.0.1/$1" && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && cat <&3)
  [[ $metrics == *'sluice_lock_quorum{resource="orders"} 1'* ]]
}

print_step "Starting five Redis servers, three shops with a sidecar each, and one shop at v2"
for port in 1737{0,1,2,3}; do
  start_process redis-server --bind 127.0.0.1 --port "$port" --save '' --dir "$log_directory"
done
start_process redis-server --bind 127.0.0.1 --port 17374 --save '' --dir "$(mktemp -d -p "$log_directory")" --appendonly yes --appendfsync always
start_process shop serve --listen 127.0.0.1:17390 --pod canary --version v2 --sluice http://127.0.0.1:17401
for i in 1 2 3; do
  start_process shop serve --listen 127.0.0.1:1739$i --pod shop-$i --version v1 --sluice http://127.0.0.1:1740$i
  start_process sluice-sidecar --config "$POLICIES" --listen 127.0.0.1:1738$i \
    --upstream 127.0.0.1:1739$i --canary-upstream 127.0.0.1:17390 \
    --api 127.0.0.1:1740$i --admin 127.0.0.1:1741$i --state "$log_directory/state"
done
for port in 1741{1,2,3}; do
  until has_quorum "$port" 2>/dev/null; do
    [ $SECONDS -lt 30 ] || { tail -n 5 "$log_directory"/[0-9]* >&2; exit_with_error "the sidecar with admin port $port has no lock quorum after 30 s; ports 17370 to 17413 must be free"; }
    sleep 0.2
  done
done
for process_id in "${process_ids[@]}"; do
  kill -0 "$process_id" 2>/dev/null || exit_with_error "process $process_id exited during startup; ports 17370 to 17413 must be free"
done

# shellcheck shell=bash
# The steps of both demos. The script that sources this file defines `send_requests PATH ARGUMENTS...`
# and `run_stock_command ARGUMENTS...`.

show_limit() {
  print_step "RateLimit: 20 requests an hour for each user, across all pods. Alice sends 60."
  send_requests /api/items --requests 60 --header 'x-user: alice'
  print_step "Bob has a separate bucket."
  send_requests /api/items --requests 5 --header 'x-user: bob'
}

show_lock() {
  print_step "DistributedLock: three buyers request the same item at the same time. One acquires the lock."
  send_requests /items/lamp/buy --requests 3 --method POST
}

show_split() {
  print_step "CanaryRelease: v2 gets 10% of 1000 requests."
  send_requests / --requests 1000
  print_step "Requests with the header x-canary: always all go to v2."
  send_requests / --requests 20 --header 'x-canary: always'
}

show_sale() {
  local purchase=(send_requests /sale/lamp --method POST)
  print_step "The sale opens, in the middle of the release. Alice's phone sends one payment 50 times. It runs once."
  "${purchase[@]}" --requests 50 --concurrency 50 --header 'x-user: alice' --header 'idempotency-key: first'
  print_step "Bob tries to buy ten lamps. Each buyer may have two."
  "${purchase[@]}" --requests 10 --header 'x-user: bob' --header 'idempotency-key: {n}'
  print_step "2,000 buyers make 10,000 attempts on the 997 lamps that are left."
  "${purchase[@]}" --requests 10000 --users 2000 --concurrency 64 --keep-alive --header 'idempotency-key: {n}'
  run_stock_command show sale units lamp
}

# The globals that Redis, nginx and wrk provide to a script, for selene.
globals:
  KEYS: {any: true}
  ARGV: {any: true}
  redis: {any: true}
  struct: {any: true}
  ngx: {any: true}
  wrk: {any: true}
  init: {property: full-write}
  request: {property: full-write}
  setup: {property: full-write}
  response: {property: full-write}
  done: {property: full-write}
  unexpected_count: {property: full-write}

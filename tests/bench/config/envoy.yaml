static_resources:
  listeners:
  - address: {socket_address: {address: "@HOST@", port_value: @PORT@}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: proxy
          use_remote_address: true
          generate_request_id: false
          route_config:
            virtual_hosts:
            - {name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: origin}}]}
          http_filters:
          - name: limit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
              stat_prefix: limit
              token_bucket: {max_tokens: @LIMIT@, tokens_per_fill: @LIMIT@, fill_interval: 1s}
              filter_enabled: {runtime_key: enabled, default_value: {numerator: 100}}
              filter_enforced: {runtime_key: enforced, default_value: {numerator: 100}}
          - name: router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
  clusters:
  - name: origin
    load_assignment:
      cluster_name: origin
      endpoints:
      - lb_endpoints: [{endpoint: {address: {socket_address: {address: "@HOST@", port_value: @ORIGIN_PORT@}}}}]

# Two routes to one backend, of which /limited asks the rate-limit service first. Ports are replaced by free ones.
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - {match: {path: /backend}, direct_response: {status: 200}}
                        - {match: {path: /plain}, route: {cluster: self, prefix_rewrite: /backend}}
                        - match: {path: /limited}
                          route:
                            cluster: self
                            prefix_rewrite: /backend
                            rate_limits:
                              - actions:
                                  - request_headers: {header_name: x-forwarded-for, descriptor_key: ip}
                              - actions:
                                  - request_headers: {header_name: x-tenant, descriptor_key: tenant}
                                  - request_headers: {header_name: x-route, descriptor_key: route}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: bench
                      # A failed or late decision must fail the run, and not pass for a quick one.
                      failure_mode_deny: true
                      timeout: 5s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: {envoy_grpc: {cluster_name: limiter}}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: limiter
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: limiter
        endpoints:
          - lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]
    - name: self
      load_assignment:
        cluster_name: self
        endpoints:
          - lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10000}}}}]

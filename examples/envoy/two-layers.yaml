# Envoy in front of ../two-layers.yaml: client -> :10000 -> a backend on :10002, with decisions from cupo on :8081.
#   envoy -c examples/envoy/two-layers.yaml --disable-hot-restart
#   curl -i -H 'authorization: Bearer acme-key' -X POST http://127.0.0.1:10000/v1/verify/init
static_resources:
  listeners:
    - name: gateway
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        # Whoever connects is believed about cf-connecting-ip, so only the CDN may. List its blocks, or its tunnel.
        - filter_chain_match: {source_prefix_ranges: [{address_prefix: 127.0.0.1, prefix_len: 32}]}
          filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {path: /health}
                          route: {cluster: backend}
                          typed_per_filter_config: &no_key
                            auth: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true}
                        - match: {prefix: /, headers: [{name: ":method", string_match: {exact: OPTIONS}}]}
                          route: {cluster: backend}
                          typed_per_filter_config: *no_key
                        - match: {prefix: /}
                          route: {cluster: backend}
                http_filters:
                  - name: header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: x-tenant
                          - append:
                              header: {key: x-route, value: "%REQ(:METHOD)% %REQ(:PATH)%"}
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
                          # Envoy would drop the descriptor, and layer 1 with it, for a missing header.
                          - append:
                              header: {key: cf-connecting-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                              append_action: ADD_IF_ABSENT
                  # Before authentication, so that guessing keys is limited too.
                  - name: layer1
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: verify
                      timeout: 0.02s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: cupo}}}
                      rate_limits:
                        - actions: [request_headers: {header_name: x-route, descriptor_key: route}]
                        - actions: [request_headers: {header_name: cf-connecting-ip, descriptor_key: ip}]
                        - actions: [request_headers: {header_name: x-request-id, descriptor_key: cupo.request_id}]
                        # The id that Holds/Reserve gave for a whole flow, if the client has one.
                        - actions: [request_headers: {header_name: x-flow-hold, descriptor_key: cupo.hold}]
                  # STAND-IN for your authentication. Like it, yours must replace any x-tenant that the client sent.
                  - name: auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth
                      credentials: [{key: acme-key, client: acme}, {key: globex-key, client: globex}]
                      key_sources: [{header: authorization}]
                      forwarding: {header: x-tenant}
                  - name: layer2
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: verify
                      timeout: 0.02s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: cupo}}}
                      rate_limits:
                        - actions:
                            - request_headers: {header_name: x-tenant, descriptor_key: tenant}
                            - request_headers: {header_name: x-route, descriptor_key: route}
                        - actions: [request_headers: {header_name: x-request-id, descriptor_key: cupo.request_id}]
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: cupo
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: cupo
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]}]
    - name: backend
      load_assignment:
        cluster_name: backend
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10002}}}}]}]

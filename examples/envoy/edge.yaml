# Envoy in front of ../edge.yaml: client -> :10000 -> a stand-in backend on :10002, with decisions from cupo on :8081.
#   envoy -c examples/envoy/edge.yaml --disable-hot-restart
#   curl -i -H 'authorization: Bearer acme-key' http://127.0.0.1:10000/search
static_resources:
  listeners:
    - name: gateway
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                # Without this, a client picks its own address with X-Forwarded-For.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - {name: api, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: backend}}]}
                http_filters:
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - append:
                              header: {key: x-client-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
                  # STAND-IN for your authentication. Like it, yours must replace any x-tenant that the client sent.
                  - name: auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth
                      credentials: [{key: acme-key, client: acme}, {key: globex-key, client: globex}]
                      key_sources: [{header: authorization}]
                      forwarding: {header: x-tenant}
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 0.02s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: {envoy_grpc: {cluster_name: cupo}}
                      rate_limits:
                        - actions:
                            - request_headers: {header_name: x-client-ip, descriptor_key: ip}
                        - actions:
                            - request_headers: {header_name: x-tenant, descriptor_key: tenant}
                            - request_headers: {header_name: ":path", descriptor_key: route}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

    - name: backend
      address: {socket_address: {address: 127.0.0.1, port_value: 10002}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: backend
                route_config:
                  virtual_hosts:
                    - name: backend
                      domains: ["*"]
                      routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: "hello\n"}}}]
                http_filters:
                  - name: envoy.filters.http.router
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
        endpoints:
          - lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]
    - name: backend
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10002}}}}]

# Envoy in front of ../in-flight.yaml: client -> :10000 -> a backend on :10002, with decisions from cupo on :8081.
#   envoy -c examples/envoy/in-flight.yaml --disable-hot-restart
#   curl -i -H 'authorization: Bearer acme-key' http://127.0.0.1:10000/report
static_resources:
  listeners:
    - name: gateway
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - {name: api, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: backend, timeout: 60s}}]}
                http_filters:
                  # STAND-IN for your authentication. Like it, yours must replace any x-tenant that the client sent.
                  - name: auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth
                      credentials: [{key: acme-key, client: acme}, {key: globex-key, client: globex}]
                      key_sources: [{header: authorization}]
                      forwarding: {header: x-tenant}
                  # A client that chose this id could free a slot in use. Envoy sometimes keeps a client's x-request-id.
                  - name: header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - append:
                              header: {key: x-slot-id, value: "%UNIQUE_ID%"}
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
                  - name: ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: reports
                      timeout: 0.02s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: cupo}}}
                      rate_limits:
                        - actions: &tenant [request_headers: {header_name: x-tenant, descriptor_key: tenant}]
                        - actions: &slot [request_headers: {header_name: x-slot-id, descriptor_key: cupo.request_id}]
                        # Sent after a 429 too, but that request's id holds no slot.
                        - {apply_on_stream_done: true, actions: *tenant, hits_addend: {number: 1, is_negative_hits: true}}
                        - {apply_on_stream_done: true, actions: *slot}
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

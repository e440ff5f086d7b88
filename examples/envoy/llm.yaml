# Envoy in front of ../llm.yaml: client -> :10000 -> a backend on :10002, with decisions from cupo on :8081.
#   envoy -c examples/envoy/llm.yaml --disable-hot-restart
#   curl -i -H 'authorization: Bearer acme-key' -d '{}' http://127.0.0.1:10000/v1/chat/completions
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
                  # Envoy cannot read the usage in a compressed reply.
                  request_headers_to_remove: [accept-encoding]
                  virtual_hosts:
                    - {name: api, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: backend, timeout: 600s}}]}
                http_filters:
                  # STAND-IN for your authentication. Like it, yours must replace any x-tenant that the client sent.
                  - name: auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth
                      credentials: [{key: acme-key, client: acme}, {key: globex-key, client: globex}]
                      key_sources: [{header: authorization}]
                      forwarding: {header: x-tenant}
                  - name: ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: llm
                      timeout: 0.02s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: cupo}}}
                      rate_limits:
                        # Cost 0 asks whether anything is left.
                        - actions: &tenant [request_headers: {header_name: x-tenant, descriptor_key: tenant}]
                          hits_addend: {number: 0}
                        - actions: *tenant
                          apply_on_stream_done: true
                          hits_addend: {format: "%DYNAMIC_METADATA(llm:tokens)%"}
                  # What an admitted call costs if its usage never arrives, so that hanging up early is not free.
                  # Make it your largest reply.
                  - name: set_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.set_metadata.v3.Config
                      metadata: [{metadata_namespace: llm, value: {tokens: 4000}}]
                  # The backend states its usage in a JSON reply, or in an event of a streamed one.
                  - name: json_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
                      response_rules:
                        rules:
                          - &usage
                            selectors: [{key: usage}, {key: total_tokens}]
                            on_present: {metadata_namespace: llm, key: tokens, type: NUMBER}
                  - name: sse_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.sse_to_metadata.v3.SseToMetadata
                      response_rules:
                        content_parser:
                          name: json
                          typed_config:
                            "@type": type.googleapis.com/envoy.extensions.content_parsers.json.v3.JsonContentParser
                            rules: [{rule: *usage}]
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

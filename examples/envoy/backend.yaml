# A stand-in backend on :10002 for trying the examples. It answers everything as an LLM that used 8,000 tokens.
#   envoy -c examples/envoy/backend.yaml --disable-hot-restart
static_resources:
  listeners:
    - name: backend
      address: {socket_address: {address: 127.0.0.1, port_value: 10002}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: backend
                route_config:
                  virtual_hosts:
                    - name: backend
                      domains: ["*"]
                      response_headers_to_add: [{header: {key: content-type, value: application/json}}]
                      routes:
                        - match: {prefix: /}
                          direct_response: {status: 200, body: {inline_string: '{"usage":{"total_tokens":8000}}'}}
                http_filters:
                  # A report takes a while.
                  - name: fault
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
                      delay: {fixed_delay: 3s, percentage: {numerator: 100}}
                      headers: [{name: ":path", string_match: {prefix: /report}}]
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

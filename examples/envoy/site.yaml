# Envoy in front of ../site.yaml: client -> :10000 -> a backend on :10002, with decisions from cupo on :8080.
#   envoy -c examples/envoy/site.yaml --disable-hot-restart
#   curl -i -X POST http://127.0.0.1:10000/login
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
                # Without this, a client picks its own address with X-Forwarded-For.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - {name: api, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: backend}}]}
                http_filters:
                  - name: ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      status_on_error: {code: ServiceUnavailable}
                      http_service:
                        server_uri: {uri: cupo, cluster: cupo, timeout: 0.02s}
                        # Envoy appends the client's path. It passes other headers only if `allowed_headers` lists them.
                        path_prefix: /check/site
                        authorization_request:
                          headers_to_add: [{key: x-forwarded-for, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}]
                        authorization_response:
                          allowed_client_headers_on_success: {patterns: [{prefix: ratelimit-}]}
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: cupo
      load_assignment:
        cluster_name: cupo
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}]}]
    - name: backend
      load_assignment:
        cluster_name: backend
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10002}}}}]}]

# Envoy in front of ../api-keys.yaml: client -> :10000 -> a backend on :10002, with decisions from cupo on :8081.
#   envoy -c examples/envoy/api-keys.yaml --disable-hot-restart
#   curl -i -H 'x-api-key: ck_live_acme_1' --data-binary $'one\ntwo\n' http://127.0.0.1:10000/v1/batch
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
                # Clients retry a 429, which brings no credit.
                local_reply_config:
                  mappers:
                    - status_code: 402
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher: {filter: envoy.filters.http.ratelimit, path: [{key: refused_by}], value: {string_match: {exact: credits}}}
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: backend}}]
                      typed_per_filter_config:
                        cors:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy
                          allow_origin_string_match: [{safe_regex: {regex: ".*"}}]
                          allow_headers: x-api-key, idempotency-key, content-type
                          expose_headers: RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, RateLimit-Policy, Retry-After
                http_filters:
                  - name: cors
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors
                  # STAND-IN for your authentication service. What it finds goes in dynamic metadata, where no client can write.
                  - name: auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          local accounts = {ck_live_acme_1 = "acme", ck_live_acme_2 = "acme", ck_test_acme = "acme", ck_live_globex = "globex"}
                          function envoy_on_request(request)
                            local key = request:headers():get("x-api-key") or ""
                            if not accounts[key] then return request:respond({[":status"] = "401"}, "unknown API key\n") end
                            local facts = request:streamInfo():dynamicMetadata()
                            facts:set("auth", "account", accounts[key])
                            if not key:find("^ck_test_") then facts:set("auth", "payer", accounts[key]) end
                          end
                  - name: rate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: documents
                      timeout: 0.02s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: cupo}}}
                      rate_limits:
                        - actions:
                            - metadata: {descriptor_key: account, metadata_key: {key: auth, path: [{key: account}]}}
                            - request_headers: {header_name: x-api-key, descriptor_key: api_key}
                        - actions: [request_headers: {header_name: x-request-id, descriptor_key: cupo.request_id}]
                  # Answers 413 to a larger body, on which the next filter would wait for ever.
                  - name: body_size_limit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.body_size_limit.v3.BodySizeLimit
                      max_request_bytes: 1048576
                  # Counts the documents, one on each line of the body, and adds a digest of the request to its
                  # idempotency key, so that other documents under the same key are no retry.
                  - name: batch
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          -- Envoy's Lua has no hash, so this is SHA-256.
                          local bit = require("bit")
                          local bxor, band, ror, shift = bit.bxor, bit.band, bit.ror, bit.rshift
                          local initial, k = {}, {}
                          for n = 2, 311 do
                            local divisor = 2
                            while n % divisor > 0 do divisor = divisor + 1 end
                            if divisor == n then
                              initial[#k + 1], k[#k + 1] = math.floor(n ^ (1 / 2) % 1 * 2 ^ 32), math.floor(n ^ (1 / 3) % 1 * 2 ^ 32)
                            end
                          end
                          local function sha256(text)
                            local length = ("%016x"):format(#text * 8):gsub("..", function(hex) return string.char(tonumber(hex, 16)) end)
                            local state, w = {unpack(initial, 1, 8)}, {}
                            text = text .. "\128" .. ("\0"):rep((55 - #text) % 64) .. length
                            for block = 0, #text - 1, 64 do
                              local a, b, c, d, e, f, g, h = unpack(state)
                              for i = 1, 64 do
                                if i <= 16 then
                                  local p, q, r, s = text:byte(block + 4 * i - 3, block + 4 * i)
                                  w[i] = ((p * 256 + q) * 256 + r) * 256 + s
                                else
                                  local x, y = w[i - 15], w[i - 2]
                                  w[i] = bit.tobit(w[i - 16] + bxor(ror(x, 7), ror(x, 18), shift(x, 3)) + w[i - 7] + bxor(ror(y, 17), ror(y, 19), shift(y, 10)))
                                end
                                local t = h + bxor(ror(e, 6), ror(e, 11), ror(e, 25)) + bxor(g, band(e, bxor(f, g))) + k[i] + w[i]
                                local u = bxor(ror(a, 2), ror(a, 13), ror(a, 22)) + bxor(band(a, bxor(b, c)), band(b, c))
                                a, b, c, d, e, f, g, h = bit.tobit(t + u), a, b, c, bit.tobit(d + t), e, f, g
                              end
                              for i, word in ipairs({a, b, c, d, e, f, g, h}) do state[i] = bit.tobit(state[i] + word) end
                            end
                            for i = 1, 8 do state[i] = bit.tohex(state[i]) end
                            return table.concat(state)
                          end

                          function envoy_on_request(request)
                            local buffer = request:body(true)
                            local body, headers = buffer:getBytes(0, buffer:length()), request:headers()
                            local facts = request:streamInfo():dynamicMetadata()
                            local _, documents = body:gsub("[^\n]+", "")
                            if documents == 0 or not facts:get("auth").payer then return end
                            facts:set("batch", "documents", documents)
                            facts:set("batch", "id", headers:get("x-request-id"))
                            local key = headers:get("idempotency-key") or ""
                            if key ~= "" then
                              local digest = sha256(headers:get(":method") .. " " .. headers:get(":path") .. "\n" .. body)
                              facts:set("batch", "retry", request:base64Escape(key) .. ":" .. digest)
                            end
                          end

                          -- Replies pass the filters in reverse, so this drops the credit's headers before the rate's are added.
                          function envoy_on_response(response)
                            if not response:streamInfo():dynamicMetadata():get("batch") then return end
                            for name in ("limit remaining reset policy"):gmatch("%a+") do response:headers():remove("ratelimit-" .. name) end
                          end
                  - name: credits
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: documents
                      timeout: 2s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: cupo}}}
                      # A spend waits for the disk, and must not be free while cupo is away.
                      failure_mode_deny: true
                      status_on_error: {code: ServiceUnavailable}
                      rate_limits:
                        # All are left out for a test key, which has no payer, and for a request with no documents.
                        - actions: [metadata: {descriptor_key: account, metadata_key: {key: auth, path: [{key: payer}]}}]
                          hits_addend: {format: "%DYNAMIC_METADATA(batch:documents)%"}
                        - actions: [metadata: {descriptor_key: cupo.idempotency_key, metadata_key: {key: batch, path: [{key: retry}]}}]
                        - actions: [metadata: {descriptor_key: cupo.request_id, metadata_key: {key: batch, path: [{key: id}]}}]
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

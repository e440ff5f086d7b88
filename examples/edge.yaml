# Limits by address, tenant and route. envoy/edge.yaml is the Envoy configuration that goes with it.
domain: edge
headers: ratelimit
keys:
  ip: {type: ip}
  route: {type: route, templates: ["/users/{id}"]}
  tenant: {show: true}
# The descriptors that Envoy would send, for `cupo simulate` and /check/edge. The gateway must set x-tenant itself.
from_request:
  descriptors:
    - ip=${client_ip}
    - tenant=${header.x-tenant},route=${path}
descriptors:
  # Each client address.
  - key: ip
    rate_limit: {name: per-address, unit: minute, requests_per_unit: 60}

  # Each tenant, with one counter for each route.
  - key: tenant
    descriptors:
      - key: route
        value: /search
        rate_limit: {name: search, unit: minute, requests_per_unit: 5}
      - key: route
        rate_limit: {name: per-route, unit: minute, requests_per_unit: 30}

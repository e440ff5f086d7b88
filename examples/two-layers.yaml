# An identity-verification API with two layers of limits. envoy/two-layers.yaml is its Envoy configuration.
# A call carries [route], [ip] and, once authenticated, [tenant, route]. A route is `METHOD PATH`.
domain: verify

# A call refused by layer 1 costs the tenant nothing. One refused by layer 2 still counts against the address.
charge: in_order

keys:
  ip: {type: ip}
  route:
    type: route
    templates:
      - POST /v1/verify/init
      - POST /v1/verify/submit
      - GET /v1/verify/:id
      - PUT /v1/verify/upload/:id/:role
      - GET /v1/verify/challenge/:id/next

refusal:
  body: >-
    {"error":"rate_limited","message":"Too many requests. Try again in ${retry_after} s.",
    "requestId":"${request_id}","detail":{"retry_after":${retry_after},"rule":"${rule}"}}

descriptors:
  - {key: route, value: GET /health, exempt: true}
  - {key: route, value: "OPTIONS *", exempt: true}

  # Layer 1: each client address, across all routes.
  - key: ip
    rate_limit:
      name: layer1-ip
      unit: minute
      requests_per_unit: 100
      # Windows follow the clock, so 100 at 12:04:59 and 100 at 12:05:00 all pass. This line removes that burst:
      # algorithm: sliding_window

  # Many phones share each of a mobile carrier's addresses. This line, with the carrier's block, gives them more room:
  # - {key: ip, value: 198.51.100.0/24, rate_limit: {name: layer1-carrier, unit: minute, requests_per_unit: 1000}}

  # Layer 2: each tenant, with one counter for each route. Uploads and challenges have layer 1 only.
  - key: tenant
    descriptors:
      - key: route
        value: POST /v1/verify/init
        rate_limit: {name: layer2-tenant-init, unit: minute, requests_per_unit: 60}
      - key: route
        value: POST /v1/verify/submit
        rate_limit: {name: layer2-tenant-submit, unit: minute, requests_per_unit: 30}
      - key: route
        value: GET /v1/verify/:id
        rate_limit: {name: layer2-tenant-status, unit: minute, requests_per_unit: 600}

# For /check/verify and `cupo simulate`. The gateway must vouch for both headers, replacing any that the client sent.
from_request:
  client_ip_header: cf-connecting-ip
  descriptors:
    - route=${method} ${path}
    - ip=${client_ip}
    - tenant=${header.x-tenant},route=${method} ${path}

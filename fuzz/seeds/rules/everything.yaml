domain: d
charge: in_order
headers: ietf
timezone: Europe/Madrid
on_store_failure: deny
refusal: {content_type: application/json, body: '{"rule": "${rule}", "wait": ${retry_after}}'}
from_request:
  client_ip_header: x-real-ip
  trusted_proxies: [10.0.0.0/8, "::1"]
  descriptors: ["ip=${client_ip}", "tenant=${header.x-tenant},route=${method} ${path}", "agent=${header.user-agent}"]
keys:
  ip: {type: ip, ipv4_prefix: 24, ipv6_prefix: 48}
  route: {type: route, templates: ["GET /users/{id}", "/a/:b/c"]}
  tenant: {show: true}
descriptors:
  - {key: ip, value: 192.0.2.0/24, share_threshold: true, rate_limit: &slow {unit: month, requests_per_unit: 5}}
  - {key: ip, shadow_mode: true, rate_limit: {<<: *slow, name: a, unit_multiplier: 3, plans: {pro: 9}}}
  - {key: agent, value: "bot*x*", quota_mode: true, metadata: {a: [1, b]}, rate_limit: {unlimited: true}}
  - key: tenant
    descriptors:
      - {key: route, value: /health, exempt: true}
      - key: route
        rate_limits:
          - {algorithm: token_bucket, window: 500ms, requests_per_unit: 2, burst: 4, replaces: [{name: a}]}
          - {algorithm: sliding_window, window: 7d, requests_per_unit: 2, cost: 2, idempotent: true}
          - {algorithm: concurrency, max_in_flight: 1, lease: 5s}
          - {algorithm: balance, notify: {below: 1, url: "https://example.com/low"}}

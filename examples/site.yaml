# A web site behind a gateway that asks /check/site about each request. The configurations that go with it are
# nginx/nginx.conf, traefik/, caddy/Caddyfile and envoy/site.yaml.
domain: site
headers: ratelimit

from_request:
  # The default trusts a gateway on this host. For one elsewhere, name it, or all of its clients count as one:
  # trusted_proxies: [10.0.0.0/24]
  descriptors:
    - route=${method} ${path}
    - ip=${client_ip}
    - ip=${client_ip},route=${method} ${path}

keys:
  ip: {type: ip}
  route: {type: route}

refusal:
  body: '{"error":"rate_limited","rule":"${rule}","retry_after":${retry_after}}'

descriptors:
  - {key: route, value: GET /health, exempt: true}
  - key: ip
    rate_limit: {name: per-address, unit: minute, requests_per_unit: 60}
    descriptors:
      - key: route
        value: POST /login
        rate_limit: {name: login, unit: minute, requests_per_unit: 5}

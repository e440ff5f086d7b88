# A slow report API: each tenant has two requests running at most. envoy/in-flight.yaml is its Envoy configuration.
# A call carries [tenant] and [cupo.request_id], and so does the refund that ends it.
domain: reports

descriptors:
  - key: tenant
    rate_limits:
      # The lease frees a slot whose refund was lost. Keep it above the gateway's timeout for the route.
      - {name: in-flight, algorithm: concurrency, max_in_flight: 2, lease: 90s}
      # A refund gives back only the slot, never this.
      - {name: hourly, unit: hour, requests_per_unit: 100}

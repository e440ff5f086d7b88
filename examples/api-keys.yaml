# A document-analysis API with a limit for each key, plans and prepaid credit. envoy/api-keys.yaml is its Envoy
# configuration. A call carries [account, api_key]. To bill it, add [account] with the number of documents as its cost.
domain: documents
headers: ratelimit

# The rate is judged first: a 429 spends no credit, and a key that has no credit is still held to its rate.
charge: in_order

refusal:
  body: >-
    {"error":{"type":"rate_limited","code":"rate_limited","message":"Too many requests. Try again shortly.",
    "request_id":"${request_id}"}}

descriptors:
  - key: account
    # The month's free allowance is spent first, then credit from `cupo balance add documents account=acme 5000`.
    rate_limit:
      name: credits
      algorithm: balance
      unit: month
      requests_per_unit: 1000
      idempotent: true
      notify: {below: 100, url: "http://127.0.0.1:10002/hooks/low-balance"}
      refusal:
        body: >-
          {"error":{"type":"insufficient_credits","code":"insufficient_credits",
          "message":"The account has too few credits for this request.","request_id":"${request_id}"}}

    descriptors:
      # Each key has its own counter, test keys (ck_test_*) included. For all the keys of one account:
      #   cupo plan set documents account=acme pro
      #   cupo override set documents per-key account=acme --limit 25
      - key: api_key
        rate_limit: {name: per-key, unit: second, requests_per_unit: 10, plans: {pro: 100, enterprise: 1000}}

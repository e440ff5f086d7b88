# Token budgets for an LLM API. A call carries [tenant], with tokens as its cost. There are two ways to use it.
#
# From the application, so that parallel calls cannot all spend the same last tokens: reserve the prompt plus
# max_tokens before the model runs, and settle with what it used.
#   grpcurl -plaintext -d '{"domain": "llm", "hold_id": "call-1", "cost": 5000,
#     "descriptors": [{"entries": [{"key": "tenant", "value": "acme"}]}]}' 127.0.0.1:8081 cupo.v1.Holds/Reserve
#   grpcurl -plaintext -d '{"domain": "llm", "hold_id": "call-1", "cost": 1200}' 127.0.0.1:8081 cupo.v1.Holds/Settle
#
# From Envoy alone, with envoy/llm.yaml: ask whether anything is left, and report the tokens when the stream ends.
# Calls that are already running can then overshoot the budget.
domain: llm
headers: x_ratelimit

# A report of tokens is recorded even when it goes over the budget.
charge: auto

refusal:
  body: '{"error":{"type":"tokens","code":"rate_limit_exceeded","message":"The budget ${rule} is spent."}}'

descriptors:
  - key: tenant
    rate_limits:
      - {name: tokens-per-minute, unit: minute, requests_per_unit: 20_000}
      - {name: tokens-per-month, unit: month, requests_per_unit: 1_000_000}

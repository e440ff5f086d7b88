# Alerts for cupo. A gateway that fails open lets everything through while cupo is down or slow, and says nothing.
groups:
  - name: cupo
    rules:
      - alert: CupoDown
        # Any target that has served cupo's metrics, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(cupo_build_info[1d])
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped."}

      - alert: CupoMissing
        expr: absent(cupo_build_info)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No cupo is being scraped.}

      - alert: CupoStoreFailing
        expr: cupo_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store of {{ $labels.instance }} is failing; cupo top gives the cause."}

      - alert: CupoSlow
        expr: >
          histogram_quantile(0.99, sum by (job, instance, le)
          (rate(ratelimit_service_response_time_seconds_bucket{grpc_method="ShouldRateLimit"}[5m]))) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "On {{ $labels.instance }} one call in a hundred takes over half of Envoy's deadline."}

      - alert: CupoDroppingCalls
        expr: rate(cupo_network_events_total{event=~"call_shed|call_refused|connection_refused|accept_failed"}[5m]) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is overloaded: {{ $labels.event }}."}

      - alert: CupoFailingCalls
        expr: rate(cupo_calls_total{verdict=~"invalid|error"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} fails calls as {{ $labels.verdict }}."}

      - alert: CupoRefusingForFaults
        expr: rate(cupo_fault_refusals_total{fault=~"store_.*"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses calls for {{ $labels.fault }}."}

      - alert: CupoRulesNotLoaded
        expr: cupo_rules_load_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has not put the newest rules in force."}

      - alert: CupoUnknownDomain
        expr: sum by (job, domain) (rate(cupo_unknown_domain_calls_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Calls for {{ $labels.domain }} are not limited: the rules lack that domain."}

      - alert: CupoNothingMatches
        expr: >
          sum by (job, domain) (rate(cupo_unmatched_descriptors_total[5m])) > 0
          unless sum by (job, domain) (rate(cupo_rule_calls_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "No descriptor in {{ $labels.domain }} matches a rule."}

      - alert: CupoRefundsWithoutId
        expr: rate(cupo_refunds_without_id_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Refunds carry no cupo.request_id, so slots are held until their lease ends."}

      - alert: CupoEvicting
        expr: rate(cupo_store_evictions_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} drops live counters; raise --max-counters."}

      - alert: CupoSavesLagging
        expr: cupo_store_save_lag_seconds > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is too slow, so a crash would lose more counts."}

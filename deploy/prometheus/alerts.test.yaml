# Run with `promtool test rules`. It covers the alerts that join two metrics.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="limits", instance="a"}', values: 1 1 0x20}
      - {series: 'cupo_build_info{job="limits", instance="a", version="1"}', values: 1 1 stale}
      - {series: 'up{job="other", instance="b"}', values: 0x22}
      - {series: 'cupo_unmatched_descriptors_total{job="limits", domain="broken"}', values: 0+60x22}
      - {series: 'cupo_rule_calls_total{job="limits", domain="broken", rule="r"}', values: 0x22}
      - {series: 'cupo_unmatched_descriptors_total{job="limits", domain="fine"}', values: 0+60x22}
      - {series: 'cupo_rule_calls_total{job="limits", domain="fine", rule="r"}', values: 0+60x22}
    alert_rule_test:
      - eval_time: 20m
        alertname: CupoDown
        exp_alerts:
          - exp_labels: {severity: critical, job: limits, instance: a}
            exp_annotations: {summary: a cannot be scraped.}
      - eval_time: 20m
        alertname: CupoNothingMatches
        exp_alerts:
          - exp_labels: {severity: warning, job: limits, domain: broken}
            exp_annotations: {summary: No descriptor in broken matches a rule.}

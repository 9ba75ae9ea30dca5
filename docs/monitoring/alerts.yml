groups:
  - name: grammar-guard
    rules:
      - alert: GrammarGuardAbsent
        expr: absent(grammar_guard_failures_total)
        for: 10m
      - alert: GrammarGuardServerFaults
        expr: sum by (cause) (increase(grammar_guard_failures_total{cause=~"internal|bad_.*|rejected_token"}[10m])) > 0
      - alert: GrammarGuardFinalChecksFailing
        expr: sum(rate(grammar_guard_failures_total{cause="final_check"}[30m])) / sum(rate(grammar_guard_requests_total[30m])) > 0.02
      - alert: GrammarGuardRepliesCutShort
        expr: sum(rate(grammar_guard_replies_total{finish_reason="length"}[30m])) / sum(rate(grammar_guard_replies_total[30m])) > 0.05
      - alert: GrammarGuardWorkersDying
        expr: sum(increase(grammar_guard_worker_restarts_total[10m])) > 10
      - alert: GrammarGuardSlowMasks
        expr: histogram_quantile(0.99, sum by (le) (rate(grammar_guard_mask_seconds_bucket[5m]))) > 0.02
        for: 10m

groups:
  - name: grammar-guard
    rules:
      - alert: GrammarGuardAbsent
        expr: absent(grammar_guard_failures_total)
        for: 10m
        annotations:
          summary: No server exports the series of Grammar Guard. Run `grammar-guard doctor`, and check --enable-metrics.
      - alert: GrammarGuardServerFaults
        expr: sum by (cause) (increase(grammar_guard_failures_total{cause=~"internal|bad_.*|rejected_token"}[10m])) > 0
        annotations:
          summary: Requests fail with {{ $labels.cause }}, which is a fault of the server. Read its log.
      - alert: GrammarGuardFinalChecksFailing
        expr: sum(rate(grammar_guard_failures_total{cause="final_check"}[30m])) / sum(rate(grammar_guard_requests_total[30m])) > 0.02
        annotations:
          summary: Over 2% of constrained requests break a rule that no mask enforces. `grammar-guard check` lists such rules.
      - alert: GrammarGuardRepliesCutShort
        expr: sum(rate(grammar_guard_replies_total{finish_reason="length"}[30m])) / sum(rate(grammar_guard_replies_total[30m])) > 0.05
        annotations:
          summary: Over 5% of constrained replies reach their token limit. Raise it, or use close_in_budget.
      - alert: GrammarGuardWorkersDying
        expr: sum(increase(grammar_guard_worker_restarts_total[10m])) > 10
        annotations:
          summary: Over ten sandbox workers died or overran in ten minutes. Look for costly constraints in the log.
      - alert: GrammarGuardSlowMasks
        expr: histogram_quantile(0.99, sum by (le) (rate(grammar_guard_mask_seconds_bucket[5m]))) > 0.02
        for: 10m
        annotations:
          summary: Over 1% of steps wait 20 ms or more for their masks. Look for costly constraints, or a busy CPU.

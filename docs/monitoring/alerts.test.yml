# promtool test rules alerts.test.yml
# `0+5x30` is 0, 5, 10 and so on for thirty minutes, and `_` is a minute with no sample.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the series vanish for a short restart, and then for good
    interval: 1m
    input_series:
      - {series: 'grammar_guard_failures_total{cause="internal"}', values: 0x9 stale _x4 0x14 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: GrammarGuardAbsent, exp_alerts: []}
      - {eval_time: 29m, alertname: GrammarGuardAbsent, exp_alerts: []}
      - {eval_time: 39m, alertname: GrammarGuardAbsent, exp_alerts: []}
      - eval_time: 41m
        alertname: GrammarGuardAbsent
        exp_alerts:
          - exp_annotations:
              summary: No server exports the series of Grammar Guard. Run `grammar-guard doctor`, and check --enable-metrics.

  - name: one fault of each kind, which is forgotten after ten minutes
    interval: 1m
    input_series:
      - {series: 'grammar_guard_failures_total{cause="bad_logits"}', values: 0x9 1x20}
      - {series: 'grammar_guard_failures_total{cause="bad_token_id"}', values: 0x9 1x20}
      - {series: 'grammar_guard_failures_total{cause="internal"}', values: 0x9 1x20}
      - {series: 'grammar_guard_failures_total{cause="rejected_token"}', values: 0x9 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GrammarGuardServerFaults, exp_alerts: []}
      - eval_time: 11m
        alertname: GrammarGuardServerFaults
        exp_alerts:
          - exp_labels: {cause: bad_logits}
            exp_annotations:
              summary: Requests fail with bad_logits, which is a fault of the server. Read its log.
          - exp_labels: {cause: bad_token_id}
            exp_annotations:
              summary: Requests fail with bad_token_id, which is a fault of the server. Read its log.
          - exp_labels: {cause: internal}
            exp_annotations:
              summary: Requests fail with internal, which is a fault of the server. Read its log.
          - exp_labels: {cause: rejected_token}
            exp_annotations:
              summary: Requests fail with rejected_token, which is a fault of the server. Read its log.
      - {eval_time: 21m, alertname: GrammarGuardServerFaults, exp_alerts: []}

  - name: errors of clients, and a restart that resets a counter
    interval: 1m
    input_series:
      - {series: 'grammar_guard_failures_total{cause="invalid_constraint"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="unsatisfiable"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="unsupported"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="limit"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="busy"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="dead_end"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="match_budget"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="final_check"}', values: 0+9x10}
      - {series: 'grammar_guard_failures_total{cause="internal"}', values: 3x4 0x5}
    alert_rule_test:
      - {eval_time: 10m, alertname: GrammarGuardServerFaults, exp_alerts: []}

  - name: 1% of requests fail the final check, and then 3%
    interval: 1m
    input_series:
      - {series: 'grammar_guard_requests_total{kind="json_schema", engine="automaton"}', values: 0+40x70}
      - {series: 'grammar_guard_requests_total{kind="regex", engine="automaton"}', values: 0+60x70}
      - {series: 'grammar_guard_failures_total{cause="final_check"}', values: 0+1x30 33+3x39}
      - {series: 'grammar_guard_failures_total{cause="unsupported"}', values: 0+50x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: GrammarGuardFinalChecksFailing, exp_alerts: []}
      - eval_time: 70m
        alertname: GrammarGuardFinalChecksFailing
        exp_alerts:
          - exp_annotations:
              summary: Over 2% of constrained requests break a rule that no mask enforces. `grammar-guard check` lists such rules.

  - name: 4% of replies are cut short, and then 6%
    interval: 1m
    input_series:
      - {series: 'grammar_guard_replies_total{finish_reason="stop"}', values: 0+85x70}
      - {series: 'grammar_guard_replies_total{finish_reason="abort"}', values: 0+10x70}
      - {series: 'grammar_guard_replies_total{finish_reason="length"}', values: 0+4x30 126+6x39}
    alert_rule_test:
      - {eval_time: 30m, alertname: GrammarGuardRepliesCutShort, exp_alerts: []}
      - eval_time: 70m
        alertname: GrammarGuardRepliesCutShort
        exp_alerts:
          - exp_annotations:
              summary: Over 5% of constrained replies reach their token limit. Raise it, or use close_in_budget.

  - name: two servers lose eight workers in ten minutes, and then twelve
    interval: 1m
    input_series:
      - {series: 'grammar_guard_worker_restarts_total{instance="a"}', values: 0x4 4x14 10x10}
      - {series: 'grammar_guard_worker_restarts_total{instance="b"}', values: 0x4 4x14 10x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: GrammarGuardWorkersDying, exp_alerts: []}
      - eval_time: 25m
        alertname: GrammarGuardWorkersDying
        exp_alerts:
          - exp_annotations:
              summary: Over ten sandbox workers died or overran in ten minutes. Look for costly constraints in the log.

  - name: 0.5% of steps take over 25 ms, and then 5%
    interval: 1m
    input_series:
      - {series: 'grammar_guard_mask_seconds_bucket{le="0.01"}', values: 0+995x20 20850+950x19}
      - {series: 'grammar_guard_mask_seconds_bucket{le="0.025"}', values: 0+995x20 20850+950x19}
      - {series: 'grammar_guard_mask_seconds_bucket{le="0.05"}', values: 0+1000x40}
      - {series: 'grammar_guard_mask_seconds_bucket{le="+Inf"}', values: 0+1000x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: GrammarGuardSlowMasks, exp_alerts: []}
      - {eval_time: 28m, alertname: GrammarGuardSlowMasks, exp_alerts: []}
      - eval_time: 35m
        alertname: GrammarGuardSlowMasks
        exp_alerts:
          - exp_annotations:
              summary: Over 1% of steps wait 20 ms or more for their masks. Look for costly constraints, or a busy CPU.

  - name: an idle server, whose ratios are 0/0
    interval: 1m
    input_series:
      - {series: 'grammar_guard_requests_total{kind="regex", engine="automaton"}', values: 0x40}
      - {series: 'grammar_guard_failures_total{cause="final_check"}', values: 0x40}
      - {series: 'grammar_guard_replies_total{finish_reason="length"}', values: 0x40}
      - {series: 'grammar_guard_worker_restarts_total', values: 0x40}
      - {series: 'grammar_guard_mask_seconds_bucket{le="0.025"}', values: 0x40}
      - {series: 'grammar_guard_mask_seconds_bucket{le="+Inf"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 40m, alertname: GrammarGuardAbsent, exp_alerts: []}
      - {eval_time: 40m, alertname: GrammarGuardServerFaults, exp_alerts: []}
      - {eval_time: 40m, alertname: GrammarGuardFinalChecksFailing, exp_alerts: []}
      - {eval_time: 40m, alertname: GrammarGuardRepliesCutShort, exp_alerts: []}
      - {eval_time: 40m, alertname: GrammarGuardWorkersDying, exp_alerts: []}
      - {eval_time: 40m, alertname: GrammarGuardSlowMasks, exp_alerts: []}

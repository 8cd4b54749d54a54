# For `promtool test rules`. Each rule is tried on both sides of its line, with two processes.
rule_files: [../../../deploy/monitoring/alerts.yml]
tests:
  - name: tool success of 99.4% fires after five minutes
    interval: 1m
    input_series:
      - {series: 'agentplatform_tool_calls_total{status="ok",process="a"}', values: 0+994x10}
      - {series: 'agentplatform_tool_calls_total{status="failed",process="b"}', values: 0+6x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: ToolSuccessLow}
      - eval_time: 6m
        alertname: ToolSuccessLow
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Only 99.4% of tool calls succeed.}

  - name: tool success of 99.6% is quiet, whatever is refused, and through a restart
    interval: 1m
    input_series:
      - {series: 'agentplatform_tool_calls_total{status="ok",process="a"}', values: 0+996x4 996+996x5}
      - {series: 'agentplatform_tool_calls_total{status="failed",process="b"}', values: 0+4x10}
      - {series: 'agentplatform_tool_calls_total{status="denied",process="b"}', values: 0+500x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: ToolSuccessLow}

  - name: slow queries, at 10 a minute and then 11
    interval: 1m
    input_series:
      - {series: 'agentplatform_slow_queries_total{process="a"}', values: 0+5x10}
      - {series: 'agentplatform_slow_queries_total{process="b"}', values: 0+5x5 31+6x4}
    alert_rule_test:
      - {eval_time: 5m, alertname: ManySlowQueries}
      - eval_time: 10m
        alertname: ManySlowQueries
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 11 queries a minute take more than a second.}

  - name: bounces, at 0.4% and then 0.6%
    interval: 1m
    input_series:
      - {series: 'agentplatform_letters_total{state="sent",process="a"}', values: 0 998+0x9}
      - {series: 'agentplatform_letters_total{state="refused",process="a"}', values: 0 2+0x9}
      - {series: 'agentplatform_letters_total{state="bounced",process="b"}', values: 0 2+0x4 4+0x4}
    alert_rule_test:
      - {eval_time: 5m, alertname: BounceRateHigh}
      - eval_time: 10m
        alertname: BounceRateHigh
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 0.6% of the last day's emails bounced or were refused.}

  - name: a late bounce on a day with no emails does not fire the alert
    interval: 1m
    input_series:
      - {series: 'agentplatform_letters_total{state="sent"}', values: 900+0x5}
      - {series: 'agentplatform_letters_total{state="bounced"}', values: 0 1+0x4}
    alert_rule_test:
      - {eval_time: 5m, alertname: BounceRateHigh}

  - name: one deep turn among many
    interval: 1m
    input_series:
      - {series: 'agentplatform_turn_rounds_count{process="a"}', values: 0+90x20}
      - {series: 'agentplatform_turn_rounds_bucket{le="5.0",process="a"}', values: 0+90x20}
      - {series: 'agentplatform_turn_rounds_count{process="b"}', values: 0+0x5 1+0x14}
      - {series: 'agentplatform_turn_rounds_bucket{le="5.0",process="b"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: TurnTooDeep}
      - eval_time: 7m
        alertname: TurnTooDeep
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A turn took more than 5 rounds of tool calls.}
      - {eval_time: 20m, alertname: TurnTooDeep}

  - name: the queue's age is not added up over processes
    interval: 1m
    input_series:
      - {series: 'agentplatform_site_mail_queue_age_seconds{instance="a"}', values: 3540+60x2}
      - {series: 'agentplatform_site_mail_queue_age_seconds{instance="b"}', values: 3540+60x2}
    alert_rule_test:
      - {eval_time: 1m, alertname: MailQueueStuck}
      - eval_time: 2m
        alertname: MailQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: An email has been queued for 1h 1m 0s.}

  - name: a process that is down, beside one that only restarts
    interval: 1m
    input_series:
      - {series: 'up{job="agentplatform",instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="agentplatform",instance="b"}', values: 1 1 1 0}
    alert_rule_test:
      - eval_time: 3m
        alertname: ProcessDown
        exp_alerts:
          - exp_labels: {severity: critical, job: agentplatform, instance: a}
            exp_annotations: {summary: a cannot be scraped.}

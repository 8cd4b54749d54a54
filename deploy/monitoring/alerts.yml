# Counters belong to one process, so they are summed. The agentplatform_site_ gauges are the same
# in every process, so they take the maximum.
groups:
  - name: agentplatform
    rules:
      - alert: ToolSuccessLow
        # Denied, invalid and rejected calls are expected outcomes, so they are not counted.
        expr: |
          sum(increase(agentplatform_tool_calls_total{status="ok"}[5m]))
            / sum(increase(agentplatform_tool_calls_total{status=~"ok|failed"}[5m])) < 0.995
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of tool calls succeed."

      - alert: ManySlowQueries
        expr: sum(rate(agentplatform_slow_queries_total[2m])) * 60 > 10
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | printf "%.0f" }} queries a minute take more than a second.'

      - alert: BounceRateHigh
        # Over a day, because a bounce can be reported hours after its email was sent.
        expr: |
          sum(increase(agentplatform_letters_total{state=~"bounced|refused"}[1d]))
            / (sum(increase(agentplatform_letters_total{state=~"sent|refused"}[1d])) > 0) > 0.005
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last day's emails bounced or were refused."

      - alert: TurnTooDeep
        expr: |
          sum(increase(agentplatform_turn_rounds_count[10m]))
            - sum(increase(agentplatform_turn_rounds_bucket{le="5.0"}[10m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: A turn took more than 5 rounds of tool calls.

      - alert: MailQueueStuck
        expr: max(agentplatform_site_mail_queue_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "An email has been queued for {{ $value | humanizeDuration }}."

      - alert: ProcessDown
        expr: up{job="agentplatform"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

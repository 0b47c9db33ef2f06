# Example alert rules for Prometheus. Add this file to `rule_files`, and fit the times to your lines.
groups:
  - name: plantpost
    rules:
      - alert: PlantpostAgentDown
        expr: up{job="plantpost"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer, and may be recording nothing"

      - alert: PlantpostAgentFaulty
        expr: plantpost_state{state="faulty"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.agent }} is faulty; `plantpost status {{ $labels.agent }}` says why"

      - alert: PlantpostShortOfRoom
        expr: plantpost_queue_short_of_room == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.agent }} is not taking all events: its queue or its disk is full, or nearly"

      - alert: PlantpostSourceDown
        expr: plantpost_source_connected == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.agent }} cannot reach the source {{ $labels.source }}"

      - alert: PlantpostDeliveryBlocked
        expr: plantpost_blocked == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A message holds up delivery from {{ $labels.agent }} to {{ $labels.destination }}"

      - alert: PlantpostNotificationTroubled
        expr: plantpost_troubled_notifications > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} notifications of {{ $labels.agent }} cannot fire or acknowledge; `plantpost status {{ $labels.agent }}` says why"

      - alert: PlantpostMessagesDropped
        expr: increase(plantpost_dropped_messages_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.agent }} drops messages for {{ $labels.destination }}, which is past its max_queue_size"

      - alert: PlantpostDestinationDown
        expr: plantpost_destination_connected == 0 and plantpost_destination_queued_messages > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} cannot reach {{ $labels.destination }}; messages wait on disk"

      - alert: PlantpostDeliveryLate
        expr: plantpost_oldest_message_age_seconds > 900
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.agent }} has waited {{ $value | humanizeDuration }}"

      - alert: PlantpostDeliveryHeld
        expr: plantpost_held_notifications > 0 or plantpost_state{state="paused"} == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Delivery from {{ $labels.agent }} is paused or suspended until `plantpost resume {{ $labels.agent }}`"

      - alert: PlantpostQueueFilling
        expr: plantpost_queue_bytes / plantpost_queue_limit_bytes > 0.7
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The queue of {{ $labels.agent }} is {{ $value | humanizePercentage }} full"

      - alert: PlantpostMessagesSetAside
        expr: plantpost_queue_messages{queue!~"main|journal|waiting"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} has {{ $value }} messages in its {{ $labels.queue }} queue"

      - alert: PlantpostSourceGap
        expr: increase(plantpost_source_gaps_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} may have missed changes from {{ $labels.source }}"

      - alert: PlantpostSourceProblems
        expr: plantpost_source_problems > 0 and plantpost_source_connected == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} on {{ $labels.agent }} is connected but has problems; `plantpost status {{ $labels.agent }}` lists them"

      - alert: PlantpostBadTags
        expr: plantpost_source_bad_tags > 0 and plantpost_source_connected == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} tags of {{ $labels.source }} on {{ $labels.agent }} have no good value"

      - alert: PlantpostSlowDisk
        expr: histogram_quantile(0.9, rate(plantpost_commit_seconds_bucket[10m])) > 0.3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Commits of {{ $labels.agent }} take {{ $value | humanizeDuration }}"

      - alert: PlantpostReloadRefused
        expr: plantpost_reload_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} refused its new agent file, and may not start with it either"

# Prometheus rules. Each judges one installation, told by the `namespace` label of its targets.
groups:
  - name: apportion
    rules:
      - alert: ApportionUnfair
        # Only the leader has this gauge, and the window bridges a change of leader.
        expr: >-
          max by (namespace)
          (max_over_time(apportion_fairness_index{namespace!="apportion-shadow"}[5m])) > 0.25
        for: 3d
        labels: {severity: warning}
        annotations:
          summary: Tenants that wait have held unequal shares for three days.
          description: Compare apportion_tenant_share across tenants, and review their weights.
      - alert: ApportionPromiseMissed
        expr: >-
          sum by (namespace)
          (increase(apportion_promises_missed_total{namespace!="apportion-shadow"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A promised start was moved or withdrawn.
          description: Look for a lost node, a pod that outstays its grace, or a disruption budget.
      - alert: ApportionWaitUnbounded
        expr: >-
          sum by (namespace)
          (increase(apportion_alarms_total{namespace!="apportion-shadow"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A promised job was overdue, or the next job of a lane was passed over.
          description: The leader's log names the job. Unless cycles were late, please report it.
      - alert: ApportionPreemptionStorm
        expr: >-
          sum by (namespace)
          (increase(apportion_preemptions_total{namespace!="apportion-shadow"}[10m])) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than ten pods a minute are being preempted, and it goes on.
          description: Split apportion_preemptions_total by tenant and reason.
      - alert: ApportionStalled
        expr: >-
          max by (namespace) (
            (time() - apportion_last_cycle_timestamp_seconds{namespace!="apportion-shadow"})
            and apportion_leader == 1
          ) > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The leader has stopped running cycles.
          description: Read its log. Deleting its pod hands over to the other replica.
      - alert: ApportionNoLeader
        expr: >-
          max by (namespace) (apportion_leader{namespace!="apportion-shadow"}) == 0
          or absent(apportion_leader{namespace!="apportion-shadow"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so apportion's pods are not being scheduled.
          description: Check that the replicas run, are scraped, and can update their Lease.
      - alert: ApportionPolicyRefused
        # A replica that leads no more keeps its last verdict.
        expr: >-
          max by (namespace)
          (apportion_policy_refused{namespace!="apportion-shadow"} and apportion_leader == 1) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy that is given is invalid or refused, and the stored one is in force.
          description: The leader's log and the Event PolicyRefused say why, and how to accept it.

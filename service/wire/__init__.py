"""What crosses the wire between `apportion serve`, its agents and its clients.

Bodies are JSON. Every route but /healthz needs `Authorization: Bearer TOKEN`; the page also takes
the token as the password of HTTP Basic. Any status from 400 up carries a `Problem`. A standby
answers 503, so a client with several servers tries the next. Times are RFC 3339, durations are
seconds, and amounts are integers of a resource's smallest unit. Quote each part of a path.

route                                      body           answer         who
GET    /healthz                                           Health         anyone
GET    /, /metrics, /openapi.json                         text           admin; / also tenant
GET    /v1/status                                         Status         admin, tenant
POST   /v1/plan                            PlanRequest    spec.plan.Plan admin, tenant

POST   /v1/jobs                            Submission     Job            admin, tenant
       (201 if it is new, 200 if it is the same job again)
GET    /v1/jobs                                           JobPage        admin, tenant
       ?tenant &state (repeatable) &class &node &limit &after
GET    /v1/jobs/TENANT/NAME                               Job            admin, tenant
       ?run &wait (seconds to wait for it to end)
GET    /v1/jobs/TENANT/NAME/explain                       Explanation    admin, tenant
POST   /v1/jobs/TENANT/NAME/cancel                        Job            admin, tenant
       ?run
GET    /v1/jobs/TENANT/NAME/logs                          LogChunk       admin, tenant
       ?run &task (rank) &attempt (the latest) &offset &wait (seconds to wait for more)

GET    /v1/nodes                                          NodeList       admin, tenant
POST   /v1/nodes/NAME/cordon, /uncordon                   NodeView       admin
POST   /v1/nodes/NAME/drain                               NodeView       admin
DELETE /v1/nodes/NAME                                     204            admin

GET    /v1/policy                                         PolicyVersion  admin
       ?version
GET    /v1/policy/versions                                PolicyHistory  admin
POST   /v1/policy                          PolicyChange   Rollout        admin
POST   /v1/policy/rollback                 Rollback       Rollout        admin

POST   /v1/tokens                          TokenRequest   NewToken       admin
GET    /v1/tokens                                         TokenList      admin
DELETE /v1/tokens/ID                                      204            admin

POST   /v1/agent/sync                      Sync           Orders         agent, admin
POST   /v1/agent/logs                      LogUpload      LogReceipt     agent, admin

The modules are `common`, `jobs`, `nodes`, `policy`, `tokens`, `status` and `agent`.
"""

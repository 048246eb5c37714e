# A starter policy that bounds waiting. Copy it, and change the labels, tenants and times.
version: 1

# A job that has waited this long is promised room, and told when it will start.
aging: 30m

pools:
  batch: {example.com/pool: batch}

# Only work that ends or yields may run in this pool, so its room can always be promised.
# Every other node is a home for services. Batch work may run there too, but gets no promise there.
bounded_pool: batch

classes:
  # Endless: it runs until someone stops it, so it stays out of the bounded pool.
  service: {priority: 10000, preemptible: false}

  # Firm: it is stopped at `max_runtime`. The longest such runtime sets the longest wait.
  # A pod with a shorter activeDeadlineSeconds can use the gap before a promise.
  training: {priority: 1000, preempts: false, max_runtime: 4h, grace: 30s}

  # Yielding: it runs a term at a time for as long as it likes, and goes when its room is promised.
  # It only fills gaps, so it asks for no promise itself.
  scavenger: {priority: 0, yields: true, term: 10m, claims: false, grace: 30s}

# Each tenant named here has its own lane for promises. All other namespaces share one.
tenants:
  web: {classes: [service]}
  vision: {classes: [training, scavenger]}
  speech: {classes: [training, scavenger]}

"""`apportion kube --shadow`: what apportion would have done, beside what the cluster did."""

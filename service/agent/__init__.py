"""`apportion agent`: runs a server's tasks on this machine."""

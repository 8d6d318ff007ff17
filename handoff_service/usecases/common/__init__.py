"""What the use cases share: the service and its caller, access, caches, paging and targets."""

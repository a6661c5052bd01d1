"""`ray up` and a submitted run, on two hosts in namespaces of this machine."""

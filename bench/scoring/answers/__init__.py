"""The shipped verifiers, which compare a reply with the answer that its task states."""

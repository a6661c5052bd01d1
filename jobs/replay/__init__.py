"""`clawtree replay`: a stored rollout run again from one of its turns, by any model or by a person in a shell."""

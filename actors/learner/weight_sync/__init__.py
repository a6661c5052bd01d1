"""Weight sync: sending a new policy version to the engines, and checking that it arrived."""

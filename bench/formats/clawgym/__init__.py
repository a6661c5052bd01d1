"""ClawGym's task formats, of which the folder is Clawtree's own."""

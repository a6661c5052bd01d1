"""Harbor tasks scored by Harbor itself and by both sandboxes."""

"""Tables, curves and heat maps over runs, from their plain files."""
